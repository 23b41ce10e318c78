"""GStreamer's RTSP server on loopback, filming one JPEG. Run it with the system's Python, which has `gi`.

usage: rtsp_camera.py PORT JPEG USER PASSWORD. It prints its port when ready. SIGUSR1 hangs up on every client.
"""

import signal
import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

PIPELINE = (
    "( filesrc location={} ! jpegdec ! videoscale ! videoconvert ! video/x-raw,format=I420,width=640,height=360"
    " ! imagefreeze is-live=true ! video/x-raw,framerate=15/1"
    " ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=15 threads=1 ! rtph264pay name=pay0 pt=96 )"
)


def protect(server, factory, user, password):
    token, permissions, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPPermissions(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "user")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
    for permission in ("media.factory.access", "media.factory.construct"):
        permissions.add_permission_for_role("user", permission, True)
    factory.set_permissions(permissions)
    server.set_auth(auth)


def main(port, picture, user, password):
    Gst.init(None)
    missing = [
        name for name in ("jpegdec", "imagefreeze", "x264enc", "rtph264pay") if not Gst.ElementFactory.find(name)
    ]
    if missing:
        sys.exit(f"GStreamer lacks {missing}")
    server, factory = GstRtspServer.RTSPServer(address="127.0.0.1", service=port), GstRtspServer.RTSPMediaFactory()
    factory.set_launch(PIPELINE.format(f'"{picture}"'))
    server.get_mount_points().add_factory("/camera", factory)
    protect(server, factory, user, password)
    if not server.attach(None):
        sys.exit(f"cannot listen on port {port}")

    def hang_up():
        server.client_filter(lambda *_: GstRtspServer.RTSPFilterResult.REMOVE)
        return True

    GLib.unix_signal_add(GLib.PRIORITY_DEFAULT, signal.SIGUSR1, hang_up)
    print(server.get_bound_port(), flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    main(*sys.argv[1:])
