// What the maps show. A view is a centre and a width and height to fit, in metres. Each function gives a new one.

const PADDING = 46; // pixels: room for an illegal move at the edge
const NARROWEST = 60; // metres

function viewAround(nodes, least = 400) {
  const ranges = [0, 1].map((axis) => {
    const values = nodes.map((node) => DATA.metres[node][axis]).sort((a, b) => a - b);
    return [values[0], values.at(-1)];
  });
  return { centre: ranges.map(([a, b]) => (a + b) / 2), size: ranges.map(([a, b]) => Math.max(b - a, least)) };
}

const CITY = viewAround([...DATA.metres.keys()]);

// From metres to the pixels of a canvas, and back.
function projection(view, canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const scale = Math.min(...[width, height].map((pixels, axis) => Math.max(pixels - 2 * PADDING, 20) / view.size[axis]));
  const [left, top] = [width / 2 - scale * view.centre[0], height / 2 + scale * view.centre[1]];
  const at = (node) => [left + scale * DATA.metres[node][0], top - scale * DATA.metres[node][1]];
  const holds = ([x, y], margin = 0) => x >= margin && x <= width - margin && y >= margin && y <= height - margin;
  return { scale, left, top, width, height, at, holds, metresAt: ([x, y]) => [(x - left) / scale, (top - y) / scale] };
}

// The centre stays over the city.
const centredOn = (view, centre) => ({
  ...view,
  centre: centre.map((value, axis) => CITY.centre[axis] + clamp(value - CITY.centre[axis], -CITY.size[axis] / 2, CITY.size[axis] / 2)),
});

// The point `about` stays where it is on the screen.
function zoomed(view, factor, about = view.centre) {
  const widest = Math.max(...view.size);
  const change = clamp(factor * widest, NARROWEST, 2 * Math.max(...CITY.size)) / widest;
  const centre = view.centre.map((value, axis) => about[axis] + change * (value - about[axis]));
  return centredOn({ size: view.size.map((metres) => change * metres) }, centre);
}

function following(view, canvas, node) {
  const { at, holds } = projection(view, canvas);
  return holds(at(node), PADDING - 1) ? view : centredOn(view, DATA.metres[node]);
}
