// The charts under the map, with a step for each move made. The repaired ride goes on as a broken line.

const MARGIN = { left: 34, right: 8, top: 6, bottom: 5 };
const series = (name) => (ride, step) => ride[name][step];
const CHARTS = [
  {
    needs: "second",
    lines: [
      {
        name: "After the second route",
        colour: "--ink",
        at: (ride, step) => ride.second?.chance[step] ?? null,
        words: `the chance of this ride's next move. At ${DATA.about.epsilon} or less, it is rejected.`,
      },
    ],
  },
  {
    height: 54,
    lines: [
      { name: "Write", colour: "--true", at: series("write"), words: "the strength of the true intersection's feature (1 is typical)." },
      { name: "Strongest wrong", colour: "--wrong", at: series("wrong_score"), words: "its rival. Steps where that wins are slips, and shaded." },
    ],
  },
  { lines: [{ name: "Illegal probability", colour: "--wrong", at: series("p_illegal"), words: "the chance that the next token is illegal." }] },
  { lines: [{ name: "Noise", colour: "--ink", at: series("noise"), words: "how active other intersections' features are (1 is typical)." }] },
  { lines: [{ name: "Angle", colour: "--ink", at: angleAt, words: "degrees between the true and the strongest wrong feature." }] },
];

const stepWidth = (box, last) => (box.clientWidth - MARGIN.left - MARGIN.right) / (last + 1);
const stepUnder = (box, last, clientX) =>
  Math.floor((clientX - box.getBoundingClientRect().left - MARGIN.left) / stepWidth(box, last));

function drawTimeline(box, ride, repaired, step, last) {
  const [width, each] = [box.clientWidth, stepWidth(box, last)];
  const x = (at) => MARGIN.left + (at + 0.5) * each;
  const strip = (height, ...marks) =>
    svg("svg", { width, height }, ...marks, svg("path", { class: "cursor", d: `M${x(step)} 0V${height}` }));
  const charts = CHARTS.filter((chart) => !chart.needs || ride[chart.needs]).flatMap(({ lines, height = 22 }) => [
    html("p", {}, lines.flatMap(({ name, colour, words }) => [html("b", { style: `color: var(${colour})` }, `${name}: `), `${words} `])),
    strip(MARGIN.top + height + MARGIN.bottom, ...chartMarks(lines, height, ride, repaired, x, last)),
  ]);
  box.replaceChildren(strip(28, ...moveMarks(ride, repaired, x, last)), ...charts);
}

// The axis, and on it the moves that were not the taxi's own.
function moveMarks(ride, repaired, x, last) {
  const every = [1, 2, 5, 10, 20, 50].find((size) => x(size) - x(0) > 40) ?? 100;
  const ticks = Array.from({ length: Math.floor(last / every) + 1 }, (_, i) => i * every);
  const rejected = ride.second?.rejected ?? null;
  return [
    svg("text", { x: 0, y: 10 }, "move"),
    ticks.map((step) => svg("text", { x: x(step), y: 10, "text-anchor": "middle" }, step)),
    svg("path", { class: "rule", d: `M${x(0)} 20H${x(last)}` }),
    ride.given > 0 && svg("path", { class: "given", d: `M${x(0)} 20H${x(ride.given)}` }),
    forcedSteps(repaired ?? ride).map((step) => svg("path", { class: "forced", d: `M${x(step) - 3} 15l8 5l-8 5Z`, "data-step": step })),
    rejected !== null && svg("path", { class: "rejected", d: `M${x(rejected) - 6} 14h12v12h-12Z` }),
    ride.outcome === "illegal" && svg("path", { class: "illegal", d: `M${x(lastStep(ride)) - 4} 16l8 8m0 -8l-8 8` }),
  ];
}

function chartMarks(lines, height, ride, repaired, x, last) {
  const parts = [{ of: ride, first: 0, name: "" }, ...(repaired ? [{ of: repaired, first: lastStep(ride), name: "repaired" }] : [])];
  const traces = lines.flatMap(({ at, colour }) =>
    parts.map(({ of, first, name }) => {
      const points = of.node.map((_, step) => [step, at(of, step)]).filter(([step, value]) => step >= first - 1 && value !== null);
      return { colour, name, points };
    }),
  );
  const values = traces.flatMap((trace) => trace.points.map(([, value]) => value));
  const [low, high] = [Math.min(0, ...values), Math.max(0.01, ...values)];
  const y = (value) => MARGIN.top + (height * (high - value)) / (high - low);
  const shade = (name, step) =>
    svg("rect", { class: `slipping ${name}`, x: x(step - 0.5), y: MARGIN.top, width: x(1) - x(0), height, "data-step": step });
  return [
    parts.flatMap(({ of, first, name }) => of.slip.flatMap((slip, step) => (slip && step >= first ? shade(name, step) : []))),
    svg("path", { class: "rule", d: `M${MARGIN.left} ${y(0)}H${x(last + 0.5)}` }),
    [0, high].map((value) => svg("text", { x: MARGIN.left - 4, y: y(value) + 4, "text-anchor": "end" }, +value.toPrecision(2))),
    traces.map(({ colour, name, points }) =>
      svg("path", { class: `trace ${name}`, d: polyline(points.map(([step, value]) => [x(step), y(value)])), style: `color: var(${colour})` }),
    ),
  ];
}
