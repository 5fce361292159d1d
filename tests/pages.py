"""What a reader of a page would see."""

_FAINT_TEXT = """() => {
    const numbers = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const linear = (x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4);
    const weights = [0.2126, 0.7152, 0.0722];
    const light = (colour) => weights.reduce((sum, w, i) => sum + w * linear(numbers(colour)[i] / 255), 0);
    const behind = (node) => {
        const colour = getComputedStyle(node).backgroundColor;
        return numbers(colour)[3] === 0 ? behind(node.parentElement) : colour;
    };
    const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
    const nodes = [...document.body.querySelectorAll("*")];
    const shown = nodes.filter((node) => hasText(node) && node.checkVisibility() && !node.disabled);
    if (shown.length < 50) return ["the page is nearly empty"];
    return shown.flatMap((node) => {
        const ink = getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"];
        const [a, b] = [ink, behind(node)].map((colour) => light(colour) + 0.05);
        return Math.max(a / b, b / a) < 4.5 ? node.textContent : [];
    });
}"""


def faint_text(page):
    """The texts with a contrast under 4.5 to 1."""
    return page.evaluate(_FAINT_TEXT)


def is_dark(page):
    red = page.evaluate("getComputedStyle(document.body).backgroundColor").removeprefix("rgb(").split(",")[0]
    return int(red) < 64


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def lies_in(inner, outer):
    """Each is a box, as `bounding_box` gives."""
    return all(
        outer[start] - 1 <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size] + 1
        for start, size in (("x", "width"), ("y", "height"))
    )


def window(page):
    return {"x": 0, "y": 0} | page.viewport_size
