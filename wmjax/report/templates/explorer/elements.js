// Building the page. Everything from the data goes in as a text node or an attribute, never as markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function filled(node, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

const html = (tag, ...content) => filled(document.createElement(tag), ...content);
const svg = (tag, ...content) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), ...content);
const polyline = (points) => points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");
const fixed = (value, digits = 2) => (value === null ? "–" : value.toFixed(digits));
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
