// The one readout, which stands beside what it tells of and never leaves the window.

const tooltip = html("div", { class: "tooltip", role: "tooltip", hidden: "" });

function showTooltip(content, x, y) {
  const GAP = 14;
  refill(tooltip, content).hidden = false;
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const top = y + GAP + height <= innerHeight ? y + GAP : y - GAP - height;
  tooltip.style.left = `${clamp(x + GAP, 4, document.documentElement.clientWidth - width - 4)}px`;
  tooltip.style.top = `${clamp(top, 4, innerHeight - height - 4)}px`;
}

function hideTooltip() {
  tooltip.hidden = true;
}

// A finger leaves as soon as it is lifted, so its readout stays until the next touch.
function hideUnlessTouched(event) {
  if (event.pointerType !== "touch") hideTooltip();
}

// `content` is called when the element is pointed at, touched or focused.
function withTooltip(element, content) {
  const atPointer = (event) => showTooltip(content(), event.clientX, event.clientY);
  const onfocus = () => {
    const { right, bottom } = element.getBoundingClientRect();
    showTooltip(content(), right, bottom);
  };
  const listeners = { onpointermove: atPointer, onpointerdown: atPointer, onpointerleave: hideUnlessTouched };
  // A listener for focus would make a mark of a plot a stop of the tab key.
  return fill(
    element,
    element.hasAttribute("tabindex") ? { ...listeners, onfocus, onblur: hideTooltip } : listeners,
    [],
  );
}

// A title, and a line for each detail that there is.
function readout(title, ...details) {
  const lines = details
    .flat()
    .filter(Boolean)
    .map((detail) => html("div", {}, detail, " "));
  return [html("b", {}, title, " "), lines];
}

addEventListener("pointerdown", hideTooltip, { capture: true });
addEventListener("wheel", hideTooltip, { passive: true });
