// The whole photo of a sighting, with its box.

const $ = (selector) => document.querySelector(selector);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function showPhoto(find, folder, index = 0) {
  const { photo, box } = find.sightings[index];
  const [width, height] = photo.size;
  const percent = (value, whole) => `${(100 * value) / whole}%`;
  $("#caption").textContent = `${find.rank}. ${find.label} (${find.state}) in ${photo.name}`;
  $("#sightings").replaceChildren(
    ...find.sightings.map((sighting, other) =>
      element("button", {
        textContent: sighting.score.toFixed(2),
        title: sighting.photo.name,
        ariaPressed: String(other === index),
        onclick: () => showPhoto(find, folder, other),
      }),
    ),
  );
  // A new element, or the last photo would show under the new box while this one loads.
  $("#frame img").replaceWith(element("img", { src: `${folder}/${photo.key}.jpg`, alt: photo.name }));
  $("#frame").style.setProperty("--aspect", width / height);
  $("#frame").style.setProperty("--width", `max(${width}px, 200cqw)`);
  Object.assign($("#box").style, {
    left: percent(box[0], width),
    top: percent(box[1], height),
    width: percent(box[2] - box[0], width),
    height: percent(box[3] - box[1], height),
  });
  if (!$("#photo").open) $("#photo").showModal();
  centreBox();
}

function centreBox() {
  $("#box").scrollIntoView({ block: "center", inline: "center" });
}

$("#close").onclick = () => $("#photo").close();
$("#frame").onclick = () => {
  $("#frame").classList.toggle("zoomed");
  centreBox();
};
