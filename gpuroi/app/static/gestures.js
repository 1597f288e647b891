// The mouse, the trackpad and fingers on a viewer's canvas.
//
// A viewer's `tool` has `click(point)`, and may have `drawn(points)`. With `drawn`, the left button
// draws, and any other moves the slide.

const CLICK_PX = 5;
const GLIDE_MS = 140;

export function listenForGestures(viewer, canvas) {
  const pointers = new Map();
  let drag = null;

  canvas.addEventListener("contextmenu", (event) => event.preventDefault());

  canvas.addEventListener("pointerdown", (event) => {
    if (!viewer.scene) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    const isPlain = event.button === 0 && pointers.size === 1 && !event.shiftKey;
    drag = { isPlain, travelled: 0, speed: [0, 0], at: event.timeStamp };
    viewer.stroke = isPlain && viewer.tool?.drawn ? [viewer.onSlide(event.offsetX, event.offsetY)] : null;
    viewer.moveTo(viewer.camera, false);
  });

  canvas.addEventListener("pointermove", (event) => {
    const [before, now] = [pointers.get(event.pointerId), [event.offsetX, event.offsetY]];
    if (!before) return;
    pointers.set(event.pointerId, now);
    const moved = [now[0] - before[0], now[1] - before[1]];
    drag.travelled += Math.hypot(...moved);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) {
      const apart = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
      viewer.zoomBy(apart(now) / apart(before), other, false);
    } else if (viewer.stroke) {
      viewer.stroke.push(viewer.onSlide(...now));
      viewer.redraw();
    } else {
      const elapsed = Math.max(8, event.timeStamp - drag.at);
      Object.assign(drag, {
        speed: moved.map((part, axis) => (part / elapsed + drag.speed[axis]) / 2),
        at: event.timeStamp,
      });
      viewer.panBy(...moved, false);
    }
  });

  function release(event) {
    if (!pointers.delete(event.pointerId)) return;
    const stroke = viewer.stroke;
    viewer.stroke = null;
    viewer.redraw();
    if (event.type === "pointercancel" || pointers.size || drag.travelled < CLICK_PX) return;
    if (stroke) viewer.tool?.drawn?.(stroke);
    else if (event.timeStamp - drag.at < 40) viewer.panBy(...drag.speed.map((part) => part * GLIDE_MS));
  }
  canvas.addEventListener("pointerup", release);
  canvas.addEventListener("pointercancel", release);

  canvas.onclick = ({ offsetX, offsetY }) => {
    const isClick = viewer.scene && drag?.isPlain && drag.travelled < CLICK_PX;
    if (isClick && viewer.isOnSlide(offsetX, offsetY)) viewer.tool?.click(viewer.onSlide(offsetX, offsetY));
  };
  canvas.ondblclick = (event) => viewer.tool || viewer.zoomBy(2, [event.offsetX, event.offsetY]);

  const onWheel = (event) => {
    event.preventDefault();
    // A pinch on a trackpad comes as a wheel with Ctrl, in small steps.
    const pixels = event.deltaY * (event.deltaMode ? 32 : 1) * (event.ctrlKey ? 4 : 1);
    viewer.zoomBy(2 ** (-Math.max(-200, Math.min(200, pixels)) / 220), [event.offsetX, event.offsetY]);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}
