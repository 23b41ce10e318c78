// Calls to the server, with the API key if it has one.

export const RETRY_MS = 1000;
const SILENCE_MS = 4000;

export const setKey = (key) => sessionStorage.setItem("uavdet-key", key);
export const hasKey = () => Boolean(sessionStorage.getItem("uavdet-key"));

/** `status` is that of a refusal, or 0 if the server gave no answer. */
export class CallError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/**
 * The reply as a Response, or a CallError. A dead radio link closes nothing, so a call fails when no bytes have moved
 * for `silenceMs`. That takes XMLHttpRequest, as fetch does not report an upload's progress.
 */
export function call(path, { query = {}, body = null, signal, silenceMs = SILENCE_MS, onHeaders } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    let timer;
    const restartTimer = () => {
      clearTimeout(timer);
      timer = setTimeout(() => {
        reject(new CallError(`the server has not answered for ${silenceMs / 1000} s`));
        abort();
      }, silenceMs);
    };
    request.open(body ? "POST" : "GET", `${path}?${new URLSearchParams(query)}`);
    if (hasKey()) request.setRequestHeader("Authorization", `Bearer ${sessionStorage.getItem("uavdet-key")}`);
    request.responseType = "blob";
    request.onprogress = request.upload.onprogress = restartTimer;
    request.onreadystatechange = () => request.readyState === request.HEADERS_RECEIVED && onHeaders?.();
    request.onloadend = async () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      const { status, response } = request;
      if (!status) return reject(new CallError("the server cannot be reached"));
      const reply = new Response(response, { headers: { "Content-Type": request.getResponseHeader("Content-Type") } });
      if (status === 200) return resolve(reply);
      const refusal = await reply.json().catch(() => null);
      reject(new CallError(refusal?.detail ?? `the server answered with status ${status}`, status));
    };
    signal?.addEventListener("abort", abort);
    restartTimer();
    request.send(body);
  });
}

export const callJson = async (path, options) => (await call(path, options)).json();
