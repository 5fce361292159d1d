// The map and its key. Marks keep their size in pixels.

const STREETS = DATA.streets.map((street) => polyline(street.map((node) => DATA.metres[node]))).join("");
const STAR = polyline(Array.from({ length: 11 }, (_, i) => pointAt([0, 0], 36 * i, i % 2 ? 4.6 : 11)));
const DIAMOND = "M0 -7L7 0L0 7L-7 0Z";
const SQUARE = "M-15 -15H15V15H-15Z";
const ROOM_FOR_AN_ARROW = 18; // pixels of street
const ROOM_FOR_A_NAME = 5000; // square pixels

function pointAt([x, y], degrees, length) {
  const angle = (degrees * Math.PI) / 180;
  return [x + length * Math.sin(angle), y - length * Math.cos(angle)];
}

// An arrowhead this `share` of the way from one point to another.
function arrow([x, y], [toX, toY], share, size) {
  const degrees = (Math.atan2(toX - x, y - toY) * 180) / Math.PI;
  const tip = pointAt([x + share * (toX - x), y + share * (toY - y)], degrees, size / 2);
  return polyline([pointAt(tip, degrees + 148, size), tip, pointAt(tip, degrees - 148, size)]);
}

const cross = (centre, degrees) =>
  [45, 135].map((turn) => polyline([8, -8].map((length) => pointAt(centre, degrees + turn, length)))).join("");

// A stroke in the move's direction, ending in a cross. A word that is no move gets a question mark, and a move with no direction its name.
function illegalMove(from, token) {
  if (token > END) return svg("text", { class: "no-move", x: from[0] + 20, y: from[1] - 20 }, "?");
  if (!HAS_BEARINGS) {
    const beside = [from[0] + 22, from[1] - 22];
    return [svg("path", { class: "illegal", d: cross(beside, 0) }), svg("text", { class: "name wrong-name", x: beside[0] + 10, y: beside[1] + 4 }, DATA.about.actions[token])];
  }
  const tip = pointAt(from, 45 * token, 34);
  return svg("path", { class: "illegal", d: polyline([from, tip]) + cross(tip, 45 * token) });
}

// Those that meet the taxi are always drawn, since they decide which of its moves are legal.
function oneWayArrows({ at, holds }, here) {
  const [near, far] = [[], []];
  for (const street of ONE_WAY) {
    const [from, to] = street.map(at);
    const length = Math.hypot(to[0] - from[0], to[1] - from[1]);
    const share = Math.min(0.5, 22 / length);
    if (street.includes(here)) near.push(arrow(from, to, street[0] === here ? share : 1 - share, 7));
    else if (length > ROOM_FOR_AN_ARROW && (holds(from) || holds(to))) far.push(arrow(from, to, 0.5, 4.5));
  }
  return [svg("path", { class: "one-way", d: far.join("") }), svg("path", { class: "exits", d: near.join("") })];
}

// A street may be forced many times, in both directions. Each time has its own place along it.
function forcedMoves(at, ride, step) {
  const ends = (each) => ride.node.slice(each, each + 2);
  const byStreet = Map.groupBy(forcedSteps(ride), (each) => String(ends(each).sort()));
  return [...byStreet.values()].flatMap((steps) =>
    steps.map((each, turn) => {
      const [from, to] = ends(each);
      const share = (turn + 1) / (steps.length + 1);
      const d = `${arrow(at(from), at(to), from < to ? share : 1 - share, 10)}Z`;
      return svg("path", { class: each < step ? "forced" : "forced ahead", d, "data-step": each });
    }),
  );
}

// Where the picture cannot show them: the moves on the streets that leave the taxi, and the intersections that have room.
function names({ at, holds, width, height }, here, ride) {
  const text = (name, [x, y], words) => svg("text", { class: `name ${name}`, x, y, "text-anchor": "middle" }, words);
  const exits = Map.groupBy([...DATA.next_node[here].keys()].filter((move) => isLegal(here, move)), (move) => DATA.next_node[here][move]);
  const moves = [...exits].map(([there, own]) => {
    const [[x, y], [toX, toY], words] = [at(here), at(there), own.map((move) => DATA.about.actions[move]).join(" ")];
    return there === here ? text("move-name", [x, y + 27], `↻ ${words}`) : text("move-name", [(x + toX) / 2, (y + toY) / 2 + 4], words);
  });
  const inView = [...DATA.ids.keys()].filter((node) => holds(at(node)));
  const named = inView.length * ROOM_FOR_A_NAME <= width * height ? inView : [...new Set([here, ride.node[0], ride.goal])];
  return [...named.map((node) => text("", [at(node)[0], at(node)[1] - 15], DATA.ids[node])), ...moves];
}

function scaleBar({ scale, height }) {
  const power = 10 ** Math.floor(Math.log10(90 / scale));
  const metres = power * [5, 2, 1].find((times) => times * power * scale <= 90);
  return [
    svg("path", { class: "cursor", d: `M10 ${height - 7}h${metres * scale}` }),
    svg("text", { x: 10, y: height - 12 }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`),
  ];
}

function drawMap(canvas, view, ride, step, label) {
  const screen = projection(view, canvas);
  const { at, scale, left, top } = screen;
  const circle = (name, node, r) => svg("circle", { class: name, cx: at(node)[0], cy: at(node)[1], r, "data-node": node });
  const shape = (name, node, d) => svg("path", { class: name, d, transform: `translate(${at(node)})`, "data-node": node });
  const line = (name, nodes) => svg("path", { class: name, d: polyline(nodes.map(at)) });
  const [here, wrong, second] = [ride.node[step], ride.wrong[step], ride.second];
  const [arrows, exits] = oneWayArrows(screen, here);
  const marks = [
    svg("path", { class: "streets", d: STREETS, transform: `matrix(${scale} 0 0 ${-scale} ${left} ${top})` }),
    arrows,
    line("route ahead", ride.node.slice(Math.max(step, ride.given))),
    line("route", ride.node.slice(ride.given, step + 1)),
    ride.given > 0 && line("given", ride.node.slice(0, ride.given + 1)),
    second ? [line("second", second.node), circle("origin", second.node[0], 4)] : [],
    forcedMoves(at, ride, step),
    circle("origin", ride.node[0], 5),
    shape("goal", ride.goal, STAR),
    second && second.rejected !== null ? shape("rejected", ride.node[second.rejected], SQUARE) : null,
    wrong === null ? [] : [line("tether", [here, wrong]), shape("wrong", wrong, DIAMOND)],
    ride.outcome === "illegal" && step === lastStep(ride) && illegalMove(at(here), ride.next_token[step]),
    exits,
    circle("taxi", here, 7),
    wrong !== null && circle(ride.slip[step] ? "decoded slip" : "decoded", decodedAt(ride, step), 12),
    HAS_BEARINGS ? [] : names(screen, here, ride),
    DATA.about.to_scale && scaleBar(screen),
  ];
  canvas.replaceChildren(svg("svg", { role: "img", "aria-label": label }, ...marks));
}

// Only the marks that this ride has.
function drawKey(list, ride, repaired) {
  const path = (name, d) => svg("path", { class: name, d });
  const [stroke, disc] = [(name) => path(name, "M-12 0H12"), (name, r) => svg("circle", { class: name, r })];
  const illegal = [ride, repaired].filter((each) => each?.outcome === "illegal").map((each) => each.next_token.at(-1));
  const entries = [
    [disc("origin", 6), "origin"],
    [path("goal", STAR), "goal"],
    [disc("taxi", 9), "taxi"],
    [stroke("route"), "route"],
    ride.given > 0 && [stroke("given"), ride.second ? "first route, which we gave" : "moves that you gave"],
    ride.second && [stroke("second"), "second route"],
    ride.second && ride.second.rejected !== null && [path("rejected", "M-10 -10H10V10H-10Z"), "move that the second route rejects"],
    forcedSteps(repaired ?? ride).length > 0 && [path("forced", `${arrow([-9, 0], [9, 0], 0.5, 16)}Z`), "move that we forced"],
    illegal.some((token) => token < END) && [path("illegal", cross([0, 0], 0)), "illegal move"],
    illegal.some((token) => token > END) && [svg("text", { class: "no-move" }, "?"), "a word that is no move"],
    ONE_WAY.length > 0 && [path("exits", `M-12 0H12${arrow([-9, 0], [9, 0], 0.5, 10)}`), "one-way street"],
    [disc("decoded", 10), "where it believes it is, if right"],
    [disc("decoded slip", 10), "if wrong: a slip"],
    [path("wrong", DIAMOND), "strongest wrong intersection"],
  ];
  const item = ([mark, words]) => html("li", {}, svg("svg", { width: 17, height: 17, viewBox: "-13 -13 26 26" }, mark), words);
  list.replaceChildren(...entries.filter(Boolean).map(item));
}
