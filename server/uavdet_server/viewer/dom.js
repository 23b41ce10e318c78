// Names come from models, files and operators, so they are only ever set as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const colour = (classId, lightness = 60) => `hsl(${(classId * 137.5 + 50) % 360} 95% ${lightness}%)`;

/** Calls `actions[key]`, unless the key is meant for a control or for the browser. */
export function onKeys(actions, signal) {
  const handle = (event) => {
    const forControl = event.target.matches("#key, select") || (event.target.matches("input") && event.key.startsWith("Arrow"));
    if (forControl || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };
  addEventListener("keydown", handle, { signal });
}
