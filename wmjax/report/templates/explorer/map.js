// The map. A view is a centre and a width and height to fit, in metres; markers keep their size in pixels.

const STREETS = DATA.streets.map((street) => polyline(street.map((node) => DATA.metres[node]))).join("");
const STAR = polyline(Array.from({ length: 11 }, (_, i) => pointAt([0, 0], 36 * i, i % 2 ? 4.6 : 11)));

function pointAt([x, y], degrees, length) {
  const angle = (degrees * Math.PI) / 180;
  return [x + length * Math.sin(angle), y - length * Math.cos(angle)];
}

function viewAround(nodes) {
  const range = (axis) => {
    const values = nodes.map((node) => DATA.metres[node][axis]).sort((a, b) => a - b);
    return [values[0], values.at(-1)];
  };
  const ranges = [range(0), range(1)];
  return { centre: ranges.map(([a, b]) => (a + b) / 2), size: ranges.map(([a, b]) => Math.max(b - a, 400)) };
}

const pixelsPerMetre = (view, figure) =>
  Math.max(1e-6, Math.min((figure.clientWidth - 50) / view.size[0], (figure.clientHeight - 90) / view.size[1]));

function drawMap(figure, view, ride, step, caption) {
  const [width, height, scale] = [figure.clientWidth, figure.clientHeight, pixelsPerMetre(view, figure)];
  const [left, top] = [width / 2 - scale * view.centre[0], height / 2 + 10 + scale * view.centre[1]];
  const at = (node) => [left + scale * DATA.metres[node][0], top - scale * DATA.metres[node][1]];
  const circle = (name, node, r) => svg("circle", { class: name, cx: at(node)[0], cy: at(node)[1], r, "data-node": node });
  const shape = (name, node, d) => svg("path", { class: name, d, transform: `translate(${at(node)})`, "data-node": node });
  const line = (name, nodes) => svg("path", { class: name, d: polyline(nodes.map(at)) });

  const [here, wrong] = [ride.node[step], ride.wrong[step]];
  const driven = ride.node.slice(0, step).map((from, i) => line(isForced(ride, i) ? "forced" : "route", [from, ride.node[i + 1]]));
  const picture = svg(
    "svg",
    { role: "img", "aria-label": caption },
    svg("path", { class: "streets", d: STREETS, transform: `matrix(${scale} 0 0 ${-scale} ${left} ${top})` }),
    line("ahead", ride.node.slice(step)),
    driven,
    ride.outcome === "illegal" && step === lastStep(ride) && illegalMove(at(here), ride.next_token[step]),
    circle("origin", ride.node[0], 5),
    shape("goal", ride.goal, STAR),
    wrong === null ? [] : [line("tether", [here, wrong]), shape("wrong", wrong, "M0 -7L7 0L0 7L-7 0Z")],
    circle("taxi", here, 7),
    wrong !== null && circle(ride.slip[step] ? "decoded slip" : "decoded", decodedAt(ride, step), 12),
    scaleBar(scale, height),
  );
  figure.replaceChildren(picture, html("figcaption", {}, caption));
}

// A stroke in the move's direction, ending in a cross. A word that is no move gets the cross alone.
function illegalMove(from, token) {
  const tip = token < END ? pointAt(from, 45 * token, 36) : from;
  const cross = [45, 135].map((turn) => polyline([8, -8].map((length) => pointAt(tip, 45 * token + turn, length))));
  return svg("path", { class: "illegal", d: polyline([from, tip]) + cross.join("") });
}

function scaleBar(scale, height) {
  const power = 10 ** Math.floor(Math.log10(90 / scale));
  const metres = power * [5, 2, 1].find((times) => times * power * scale <= 90);
  return [
    svg("path", { class: "cursor", d: `M12 ${height - 12}h${metres * scale}` }),
    svg("text", { x: 12, y: height - 18 }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`),
  ];
}
