// Wires the page: the key, the choice of input, and the lists of sources and models.

import { callJson, hasKey, setKey } from "./api.js";
import { byId, element, sleep } from "./dom.js";
import { showPhoto, showVideo } from "./files.js";
import { showSource, stateOf } from "./source.js";

const VIDEO_NAME = /\.(mp4|m4v|mov|mkv|webm|avi|ts|mts|h?26[45]|hevc)$/i;
const POLL_MS = 1500;

const buttons = new Map();
let models = [];
let openedFile = null;
let feed = new AbortController();

function switchInput(button = null) {
  feed.abort();
  feed = new AbortController();
  for (const other of buttons.values()) other.ariaPressed = other === button;
  return feed.signal;
}

async function openFile(file) {
  if (!file) return;
  openedFile = file;
  const signal = switchInput();
  while (!models.length) await sleep(100); // the page has only just loaded
  const isVideo = file.type.startsWith("video/") || VIDEO_NAME.test(file.name);
  if (!signal.aborted) (isVideo ? showVideo : showPhoto)(file, models[byId("models").selectedIndex], signal);
}

function addButton(name) {
  const button = element("button", "", element("span", "name", name), element("span"));
  button.onclick = () => {
    openedFile = null;
    showSource(name, switchInput(button));
  };
  byId("sources").append(element("li", "", button));
  buttons.set(name, button);
}

/** `sources` is null while the server does not answer. */
function listSources(sources) {
  for (const { name } of sources ?? []) if (!buttons.has(name)) addButton(name);
  for (const [name, button] of buttons) {
    const source = sources?.find((one) => one.name === name);
    button.hidden = sources !== null && !source;
    button.lastChild.textContent = button.lastChild.dataset.state = source ? stateOf(source) : "unknown";
  }
}

function listModels(list) {
  if (JSON.stringify(list) === JSON.stringify(models)) return;
  const chosen = byId("models").value;
  models = list;
  byId("models").replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === chosen)));
}

async function refresh() {
  try {
    const [{ sources }, { models: list }] = [await callJson("v1/sources"), await callJson("v1/models")];
    listSources(sources);
    listModels(list);
    const { backend, precision, device } = models[byId("models").selectedIndex];
    byId("server").textContent = `${backend} ${precision} · ${device}`;
    byId("server").className = "";
    byId("login").hidden = true;
  } catch (error) {
    listSources(null);
    byId("server").textContent = `No status: ${error.status === undefined ? "the reply cannot be read" : error.message}.`;
    byId("server").className = "fault";
    if (error.status === 401) askForKey(hasKey());
  }
}

function askForKey(wasWrong) {
  const wasHidden = byId("login").hidden;
  byId("login").hidden = false;
  byId("login-error").textContent = wasWrong ? "That is not the key." : "";
  if (wasHidden) byId("key").select();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  if (!/^[!-~]+$/.test(key)) return askForKey(true); // a header cannot hold other characters
  setKey(key);
  refresh();
};
byId("open").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
byId("models").onchange = () => openFile(openedFile);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  openFile(event.dataTransfer.files[0]);
});

(async () => {
  for (;;) {
    await refresh();
    await sleep(POLL_MS);
  }
})();
