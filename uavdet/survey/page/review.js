// The ranked list, the decisions and their export.

const CARDS_AT_ONCE = 120;
const DECISION_KEYS = { a: "accepted", r: "rejected", u: "undecided" };

const data = JSON.parse($("#data").textContent);
const stored = readStorage();
const finds = data.finds.map(readFind);
const cards = new Map();
const map = new GroundMap($("#map"), data.photos, choose);
let shown = [];
let chosen = null;

function readStorage() {
  try {
    return { ...localStorage };
  } catch {
    warnOfStorage();
    return {};
  }
}

function warnOfStorage() {
  $("#notice").textContent = "This browser does not keep your decisions. Export them before you close the page.";
  $("#notice").hidden = false;
}

function readFind({ sightings, pieces }) {
  const { geometry, properties } = JSON.parse(pieces.geojson);
  const find = { ...properties, pieces, place: geometry && [...geometry.coordinates].reverse() };
  find.sightings = sightings.map(([photo, row], i) => ({ ...properties.sightings[i], photo: data.photos[photo], row }));
  // Decisions are kept by sighting, so that they outlast a new run that has more photos and other ranks.
  find.keys = find.sightings.map(({ photo, row }) => `uavdet:${photo.key}:${row}`);
  const decisions = find.keys.map((key) => stored[key]);
  find.state = ["accepted", "rejected"].find((state) => decisions.includes(state)) ?? "undecided";
  return find;
}

function card(find) {
  const { photo, row } = find.sightings[0];
  const { side, inStrip } = data.crops;
  const src = `${data.files}/${photo.key}-${Math.floor(row / inStrip)}.jpg`;
  const crop = element("img", { loading: "lazy", src, alt: find.label });
  crop.style.objectPosition = `${-side * (row % inStrip)}px 0`;
  const text = `${find.rank}. ${find.label} · ${find.score.toFixed(2)} · ${find.seen}/${find.covered}`;
  const item = element("li", { title: text }, crop, element("div", {}, text));
  item.dataset.state = find.state;
  item.onclick = (event) => {
    choose(find);
    if (event.target === crop) showPhoto(find, data.files);
  };
  cards.set(find, item);
  return item;
}

function addCards(count) {
  $("#finds").append(...shown.slice(cards.size, count).map(card));
  $("#end").textContent = cards.size < shown.length ? "…" : shown.length ? "End of the list" : "No candidates";
}

function filter() {
  const [label, state] = [$("#label").value, $("#state").value];
  shown = finds.filter((find) => (!label || find.label === label) && (!state || find.state === state));
  cards.clear();
  $("#finds").replaceChildren();
  choose(shown.find((find) => find.state === "undecided") ?? shown[0]);
}

function choose(find) {
  cards.get(chosen)?.removeAttribute("aria-current");
  chosen = find;
  addCards(shown.indexOf(find) + CARDS_AT_ONCE);
  map.show(shown, find);
  $("#chosen").hidden = !find;
  if (!find) return;
  cards.get(find).setAttribute("aria-current", "true");
  cards.get(find).scrollIntoView({ block: "nearest" });
  $("#chosen h2").textContent = `${find.rank}. ${find.label}`;
  const place = find.place?.map((degrees) => degrees.toFixed(6)).join(", ");
  $("#place").textContent = place ? `${place} ± ${find.error_m} m` : "No position";
  const size = find.size_m && `${find.size_m} m long`;
  const facts = [find.reason, `seen in ${find.seen} of ${find.covered} photos`, size, find.sightings[0].source];
  $("#facts").textContent = facts.filter(Boolean).join(" · ");
  if ($("#photo").open) showPhoto(find, data.files);
}

function step(by) {
  choose(shown[Math.min(Math.max(shown.indexOf(chosen) + by, 0), shown.length - 1)]);
}

function decide(state) {
  if (!chosen) return;
  chosen.state = cards.get(chosen).dataset.state = state;
  try {
    for (const key of chosen.keys) localStorage.removeItem(key);
    if (state !== "undecided") localStorage.setItem(chosen.keys[0], state);
  } catch {
    warnOfStorage();
  }
  tally();
  step(state === "undecided" ? 0 : 1);
}

function tally() {
  const count = (state) => finds.filter((find) => find.state === state).length;
  $("#tally").textContent = `${count("accepted")} accepted, ${count("rejected")} rejected, ${count("undecided")} to go`;
  for (const button of document.querySelectorAll("#exports button")) button.disabled = !count("accepted");
}

function download(suffix) {
  const [head, separator, tail] = data.formats[suffix];
  const accepted = finds.filter((find) => find.state === "accepted");
  const pieces = accepted.map((find) => find.pieces[suffix]).filter(Boolean);
  const missing = accepted.length - pieces.length;
  if (missing) {
    $("#notice").textContent = `Accepted finds with no position are not in the ${suffix.toUpperCase()} file: ${missing}`;
    $("#notice").hidden = false;
  }
  const file = new Blob([head, pieces.join(separator), tail], { type: "application/octet-stream" });
  element("a", { href: URL.createObjectURL(file), download: `accepted.${suffix}` }).click();
}

function listFiles(section, heading, rows) {
  section.hidden = !rows.length;
  section.querySelector("summary").textContent = `${heading}: ${rows.length}`;
  for (const [name, cause] of rows) section.querySelector("ul").append(element("li", {}, `${name}: ${cause}`));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const columns = getComputedStyle($("#finds")).gridTemplateColumns.split(" ").length;
  const move = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: columns, ArrowUp: -columns }[event.key];
  const decision = DECISION_KEYS[event.key.toLowerCase()];
  if (move) step(move);
  else if (decision) decide(decision);
  else if (event.key === "Enter" && chosen && !event.target.matches("button, summary")) showPhoto(chosen, data.files);
  else return;
  event.preventDefault();
}

document.title = $("h1").textContent = `Survey of ${data.title}`;
document.body.style.setProperty("--crop", `${data.crops.side}px`);
$("#method").textContent = `${data.photos.length} photos. ${data.method}`;
listFiles($("#unread"), "Not looked at", data.unread);
const causes = data.photos.map((photo) => [photo.name, [photo.obstacle, ...photo.warnings].filter(Boolean).join("; ")]);
listFiles($("#warnings"), "Photos with warnings", causes.filter(([, cause]) => cause));
for (const label of [...new Set(finds.map((find) => find.label))].sort()) $("#label").append(new Option(label, label));
for (const suffix of Object.keys(data.formats)) {
  const textContent = suffix === "geojson" ? "GeoJSON" : suffix.toUpperCase();
  $("#exports").append(element("button", { textContent, onclick: () => download(suffix) }));
}
for (const button of document.querySelectorAll("[data-decision]")) button.onclick = () => decide(button.dataset.decision);
$("#open").onclick = () => showPhoto(chosen, data.files);
$("#label").onchange = $("#state").onchange = (event) => {
  event.target.blur(); // so that the keys go on deciding
  filter();
};
addEventListener("keydown", onKey);
new IntersectionObserver(([end]) => end.isIntersecting && addCards(cards.size + CARDS_AT_ONCE), {
  root: $("#list"),
  rootMargin: "600px",
}).observe($("#end"));
tally();
filter();
