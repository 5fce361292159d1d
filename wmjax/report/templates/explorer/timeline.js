// The charts under the map. Shaded steps are slips; the repaired ride goes on as a broken line.

const MARGIN = { left: 34, right: 8, title: 17, axis: 18 };
const CHARTS = [
  {
    height: 84,
    lines: [
      { name: "true write", colour: "var(--true)", at: (ride, step) => ride.write[step] },
      { name: "strongest wrong", colour: "var(--wrong)", at: (ride, step) => ride.wrong_score[step] },
    ],
    unit: "× typical write",
  },
  { height: 30, lines: [{ name: "noise", colour: "var(--ink)", at: (ride, step) => ride.noise[step] }], unit: "× typical" },
  { height: 30, lines: [{ name: "angle to the wrong feature", colour: "var(--ink)", at: angleAt }], unit: "degrees" },
  { height: 30, lines: [{ name: "illegal probability", colour: "var(--wrong)", at: (ride, step) => ride.p_illegal[step] }] },
];

const stepWidth = (box, last) => (box.clientWidth - MARGIN.left - MARGIN.right) / (last + 1);
const stepUnder = (box, last, clientX) =>
  Math.floor((clientX - box.getBoundingClientRect().left - MARGIN.left) / stepWidth(box, last));

function drawTimeline(box, ride, repaired, step, last) {
  const x = (each) => MARGIN.left + (each + 0.5) * stepWidth(box, last);
  let bottom = 0;
  const charts = CHARTS.map((chart) => {
    bottom += MARGIN.title + chart.height + 3;
    return drawChart(chart, ride, repaired, x, bottom, last);
  });
  const every = [1, 2, 5, 10, 20, 50].find((size) => size * stepWidth(box, last) > 40) ?? 100;
  const ticks = Array.from({ length: Math.floor(last / every) + 1 }, (_, i) =>
    svg("text", { x: x(i * every), y: bottom + 14, "text-anchor": "middle" }, i * every),
  );
  const cursor = svg("path", { class: "cursor", d: `M${x(step)} ${MARGIN.title}V${bottom}` });
  box.replaceChildren(svg("svg", { width: box.clientWidth, height: bottom + MARGIN.axis }, charts, ticks, cursor));
}

function drawChart({ height, lines, unit }, ride, repaired, x, bottom, last) {
  const points = (of, line, first) =>
    of.node.map((_, step) => [step, line.at(of, step)]).filter(([step, value]) => step >= first && value !== null);
  const traces = lines.flatMap((line) => [
    { colour: line.colour, dashes: "none", points: points(ride, line, 0) },
    { colour: line.colour, dashes: "4 4", points: repaired ? points(repaired, line, lastStep(ride) - 1) : [] },
  ]);
  const values = traces.flatMap((trace) => trace.points.map(([, value]) => value));
  const [low, high] = [Math.min(0, ...values), Math.max(0.01, ...values)];
  const y = (value) => bottom - (height * (value - low)) / (high - low);
  const tick = (value) => svg("text", { x: MARGIN.left - 4, y: y(value) + 4, "text-anchor": "end" }, +value.toPrecision(2));
  const slips = ride.slip.map((slip, step) =>
    slip ? svg("rect", { class: "slipping", x: x(step - 0.5), y: bottom - height, width: x(1) - x(0), height }) : null,
  );
  const names = lines.map(({ name, colour }) => svg("tspan", { style: `fill: ${colour}; font-weight: 600` }, `${name}\u2003`));
  return svg(
    "g",
    {},
    slips,
    svg("path", { class: "rule", d: `M${MARGIN.left} ${y(0)}H${x(last + 0.5)}` }),
    svg("text", { x: MARGIN.left, y: bottom - height - 4 }, names, unit ?? ""),
    [0, high].map(tick),
    traces.map(({ colour, dashes, points }) =>
      svg("path", {
        d: polyline(points.map(([step, value]) => [x(step), y(value)])),
        style: `stroke: ${colour}; stroke-width: 1.8; stroke-dasharray: ${dashes}`,
      }),
    ),
  );
}
