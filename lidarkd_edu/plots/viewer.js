// Draws the scenes that scene.py puts in the page. Points are painted pixel by pixel, nearest on
// top. That needs no WebGL, and leaves a record of which point is where, for the pointer.
"use strict";
const $ = (id) => document.getElementById(id);
const film = JSON.parse($("film").textContent);
const canvas = $("scene"), context = canvas.getContext("2d");

// All frames and all views share this camera. It looks at `target` from `distance` metres away.
const home = () => ({ ...film.camera, target: [...film.camera.target] });
const state = { camera: home(), frame: 0, view: "Prediction", hidden: new Set() };
let image, depth, owner, ratio, waiting, player;

/** A column's numbers, which are decoded on first use. */
function values(column) {
  const type = { int16: Int16Array, uint16: Uint16Array, uint8: Uint8Array }[column.type];
  return (column.values ??= new type(Uint8Array.from(atob(column.data), (c) => c.charCodeAt(0)).buffer));
}

const frame = () => film.frames[state.frame];
const view = () => frame().views[state.view] ?? frame().views.Prediction;
/** The view whose classes the legend hides. */
const grouping = () => frame().views[view().grouping];
/** "#rrggbb" as the four bytes of a pixel, or 0 for a point that is left out. */
const pixel = (hex) => hex ? parseInt("ff" + hex.match(/\w\w/g).reverse().join(""), 16) : 0;

/** The camera's right, up and backward directions. */
function axes({ yaw, pitch }) {
  const [sy, cy, sp, cp] = [Math.sin(yaw), Math.cos(yaw), Math.sin(pitch), Math.cos(pitch)];
  return [[-sy, cy, 0], [-sp * cy, -sp * sy, cp], [cp * cy, cp * sy, sp]];
}
const focalLength = () => 1.2 * Math.min(canvas.width, canvas.height);

function paint() {
  const { width, height } = canvas, { target, distance } = state.camera, { step } = frame();
  const { sparse } = view(), [[rx, ry], [ux, uy, uz], [bx, by, bz]] = axes(state.camera), focal = focalLength();
  const [x0, y0, z0] = frame().centre.map((c, axis) => c - target[axis]);
  const xyz = values(frame().xyz), shade = values(view().shade), group = values(grouping().shade);
  const palette = Uint32Array.from(film.palettes[view().name], pixel);
  const shown = film.names.map((_, index) => !state.hidden.has(index));
  const pixels = new Uint32Array(image.data.buffer).fill(0);
  depth.fill(Infinity), owner.fill(-1);
  const dot = Math.max(Math.round(ratio * (width < 600 * ratio ? 1 : 1.6)), 1);
  for (let i = 0; i < shade.length; i++) {
    const x = x0 + step * xyz[3 * i], y = y0 + step * xyz[3 * i + 1], z = z0 + step * xyz[3 * i + 2];
    let away = distance - (x * bx + y * by + z * bz);
    if (away < 0.1 || !palette[shade[i]] || !shown[group[i]]) continue;
    const isClick = sparse && group[i] < shown.length - 1, size = isClick ? 5 * dot : dot;
    const column = Math.floor((width - size) / 2 + (focal / away) * (x * rx + y * ry));
    const row = Math.floor((height - size) / 2 - (focal / away) * (x * ux + y * uy + z * uz));
    if (column < 0 || row < 0 || column + size > width || row + size > height) continue;
    if (isClick) away = 0;
    for (let r = row; r < row + size; r++)
      for (let p = r * width + column, end = p + size; p < end; p++)
        if (away < depth[p]) depth[p] = away, owner[p] = i, pixels[p] = palette[shade[i]];
  }
  context.putImageData(image, 0, 0);
}

function update() {
  $("tip").hidden = true;
  $("caption").textContent = view().caption;
  $("note").textContent = frame().note;
  $("name").textContent = frame().name;
  $("slider").value = state.frame;
  for (const button of $("views").children) {
    button.ariaPressed = button.textContent === view().name;
    button.disabled = !frame().views[button.textContent];
  }
  waiting ??= requestAnimationFrame(() => { waiting = null; if (image) paint(); });
}

new ResizeObserver(() => {
  const { clientWidth: width, clientHeight: height } = canvas;
  ratio = Math.min(devicePixelRatio, Math.sqrt(3e6 / (width * height))); // More would be slow.
  [canvas.width, canvas.height] = [width, height].map((side) => Math.max(side * ratio, 1));
  image = context.createImageData(canvas.width, canvas.height);
  depth = new Float32Array(canvas.width * canvas.height), owner = new Int32Array(depth.length);
  paint();
}).observe(canvas);

/** Say what is known of the point nearest to the pointer. */
function describe({ offsetX, offsetY }) {
  let point = -1, least = (8 * ratio) ** 2;
  const [x, y, reach] = [offsetX, offsetY, 8].map((length) => Math.round(length * ratio));
  for (let row = y - reach; row <= y + reach; row++)
    for (let column = Math.max(x - reach, 0); column <= Math.min(x + reach, canvas.width - 1); column++) {
      const away = (row - y) ** 2 + (column - x) ** 2, found = owner[row * canvas.width + column];
      if (found >= 0 && away < least) point = found, least = away;
    }
  const tip = $("tip"), { views, centre, step } = frame();
  if ((tip.hidden = point < 0)) return;
  const of = (name) => values(views[name].shade)[point];
  const place = centre.map((c, axis) => (c + step * values(frame().xyz)[3 * point + axis]).toFixed(1));
  tip.textContent = [
    views.Truth && `Truth: ${film.names[of("Truth")]}`,
    `Prediction: ${film.names[of("Prediction")]}`,
    views.Confidence && of("Confidence") <= 100 && `Confidence: ${of("Confidence")}%`,
    `${place.join(", ")} m`,
  ].filter(Boolean).join("\n");
  tip.style.left = `${Math.max(Math.min(offsetX + 14, canvas.clientWidth - tip.offsetWidth), 0)}px`;
  tip.style.top = `${Math.max(offsetY - tip.offsetHeight - 14, 0)}px`;
}

function turn(dx, dy) {
  state.camera.yaw -= dx / 200;
  state.camera.pitch = Math.max(-1.57, Math.min(state.camera.pitch + dy / 200, 1.57));
}

function move(dx, dy) {
  const { camera } = state, [right, up] = axes(camera), metres = (ratio * camera.distance) / focalLength();
  camera.target = camera.target.map((c, axis) => c + metres * (dy * up[axis] - dx * right[axis]));
}

function zoom(factor) {
  state.camera.distance = Math.max(0.5, Math.min(state.camera.distance / factor, 5000));
}

const pressed = new Map();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  pressed.set(event.pointerId, event);
  describe(event); // A finger cannot hover.
};
canvas.onpointerup = canvas.onpointercancel = (event) => pressed.delete(event.pointerId);
canvas.onpointerleave = (event) => { $("tip").hidden ||= event.pointerType === "mouse"; };
canvas.onpointermove = (event) => {
  const before = pressed.get(event.pointerId);
  if (!before) return describe(event);
  const other = [...pressed.values()].find((finger) => finger !== before);
  const dx = event.clientX - before.clientX, dy = event.clientY - before.clientY;
  const gap = (finger) => Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY) || 1;
  if (other) zoom(gap(event) / gap(before)), move(dx / 2, dy / 2);
  else (event.shiftKey || event.buttons > 1 ? move : turn)(dx, dy);
  pressed.set(event.pointerId, event);
  update();
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 600))); // A touchpad's pinch sets ctrlKey.
  update();
};
canvas.oncontextmenu = (event) => event.preventDefault();

function addButton(parent, text, act) {
  const button = parent.appendChild(document.createElement("button"));
  button.textContent = text;
  button.onclick = () => { act(button); update(); };
  return button;
}

for (const name of Object.keys(film.palettes)) addButton($("views"), name, () => (state.view = name));
addButton($("tools"), "Reset", () => (state.camera = home()));
addButton($("tools"), "Save", () => {
  Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download: "scan.png" }).click();
});
for (const index of film.legend) {
  const button = addButton($("legend"), film.names[index], () => {
    if (!state.hidden.delete(index)) state.hidden.add(index);
    button.ariaPressed = !state.hidden.has(index);
  });
  button.style.setProperty("--colour", film.palettes.Prediction[index]);
}

$("player").hidden = film.frames.length < 2;
$("slider").max = film.frames.length - 1;
$("slider").oninput = (event) => { state.frame = +event.target.value; update(); };
$("play").onclick = () => {
  const next = () => { state.frame = (state.frame + 1) % film.frames.length; update(); };
  player = player ? clearInterval(player) : setInterval(next, 125);
  $("play").textContent = player ? "Pause" : "Play";
};
update();
