// The browser's half of Clicker. It only draws and asks: Python decides, and saves.

const SKELETON = `
  <div class="bar classes"></div>
  <canvas></canvas>
  <div class="bar">
    <button name="previous">Previous</button>
    <input name="number" type="number" min="1" aria-label="Photograph">
    <button name="next">Next</button>
    <button name="undo">Undo</button>
    <label><input name="points" type="checkbox" checked> Points</label>
    <label><input name="guess" type="checkbox" checked> Guess</label>
    <span class="name"></span>
  </div>
  <div class="bar"><progress></progress><span role="status"></span></div>
  <div role="alert"></div>`;
const WIDTH = 1600; // Of the canvas, so that marks have one size for any camera.

/** Bytes come as a view at any offset, and a typed array needs them aligned. */
function numbers(Type, view) {
  if (!view) return [];
  return new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
}

/** A square at each row and column of `pixels`. */
function drawDots(pen, pixels, scale, size, colourOf) {
  for (let i = 0; 2 * i < pixels.length; i++) {
    pen.fillStyle = colourOf(i);
    pen.fillRect(scale * pixels[2 * i + 1] - size / 2, scale * pixels[2 * i] - size / 2, size, size);
  }
}

function drawShape(pen, shape, scale, colour) {
  const corners = shape.points.map(([x, y]) => [scale * x, scale * y]);
  const [[x, y], [x2, y2] = []] = corners;
  pen.beginPath();
  if (shape.shape_type === "point") pen.arc(x, y, 9, 0, 2 * Math.PI);
  else if (shape.shape_type === "circle") pen.arc(x, y, Math.hypot(x2 - x, y2 - y), 0, 2 * Math.PI);
  else if (shape.shape_type === "rectangle" && corners.length === 2) pen.rect(x, y, x2 - x, y2 - y);
  else corners.forEach((corner) => pen.lineTo(...corner));
  pen.closePath();
  // Outlined twice, to stand out on any photograph and on a guess of its own colour.
  for (const [style, width] of [["black", 11], ["white", 8], [colour, 4]]) {
    Object.assign(pen, { strokeStyle: style, lineWidth: width });
    pen.stroke();
  }
}

function render({ model, el }) {
  el.classList.add("lidarkd-clicker");
  el.innerHTML = SKELETON; // Names and messages are the user's text, and only go to textContent.
  const find = (selector) => el.querySelector(selector);
  const control = (name) => find(`[name=${name}]`);
  const canvas = find("canvas");
  const classes = model.get("classes");
  const isNamed = (shape, c) => shape.label.trim().toLowerCase() === c.name.toLowerCase();
  let chosen = classes[0];
  let photo; // The one on the canvas. A click goes to that, even if the next is on its way.

  const buttons = classes.map((c) => {
    const button = find(".classes").appendChild(document.createElement("button"));
    button.style.borderLeft = `1.2em solid ${c.colour}`;
    button.onclick = () => {
      chosen = c;
      showControls();
    };
    return button;
  });

  function showControls() {
    classes.forEach((c, i) => {
      const marks = model.get("shapes").filter((shape) => isNamed(shape, c));
      buttons[i].textContent = `${c.name} (${marks.length})`;
      buttons[i].setAttribute("aria-pressed", c === chosen);
    });
    control("undo").disabled = !model.get("undoable");
    find("progress").hidden = !model.get("busy");
    find("[role=status]").textContent = model.get("status");
    find("[role=alert]").textContent = model.get("problem");
  }

  function draw() {
    if (photo?.number !== model.get("photo").number) return;
    const [pen, scale, guess] = [canvas.getContext("2d"), WIDTH / photo.size[0], model.get("guess")];
    Object.assign(canvas, { width: WIDTH, height: scale * photo.size[1] });
    pen.drawImage(photo.bitmap, 0, 0, canvas.width, canvas.height);
    pen.globalAlpha = 0.6;
    if (control("guess").checked) {
      const best = numbers(Uint16Array, guess.classes);
      const size = Math.min(Math.max(600 / Math.sqrt(photo.pixels.length / 2), 4), 10);
      drawDots(pen, numbers(Float32Array, guess.pixels), scale, size, (i) => classes[best[i]].colour);
    }
    if (control("points").checked) drawDots(pen, photo.pixels, scale, 2, () => "white");
    pen.globalAlpha = 1;
    for (const shape of model.get("shapes")) {
      drawShape(pen, shape, scale, classes.find((c) => isNamed(shape, c))?.colour ?? "grey");
    }
  }

  async function showPhoto() {
    const next = model.get("photo");
    const bitmap = await createImageBitmap(new Blob([next.jpeg]));
    if (next.number !== model.get("photo").number) return;
    photo = { ...next, bitmap, pixels: numbers(Float32Array, next.pixels) };
    control("number").value = photo.number + 1;
    control("previous").disabled = photo.number === 0;
    control("next").disabled = photo.number === photo.count - 1;
    find(".name").textContent = `${photo.name}, ${photo.number + 1} of ${photo.count}`;
    draw();
  }

  function open(wanted) {
    const number = Math.min(Math.max(Math.round(wanted), 0), model.get("photo").count - 1);
    model.send({ action: "open", number });
  }

  canvas.onclick = (event) => {
    if (!photo) return;
    const box = canvas.getBoundingClientRect();
    const column = ((event.clientX - box.left) / box.width) * photo.size[0];
    const row = ((event.clientY - box.top) / box.height) * photo.size[1];
    model.send({ action: "click", number: photo.number, name: chosen.name, column, row });
  };
  control("previous").onclick = () => open(photo.number - 1);
  control("next").onclick = () => open(photo.number + 1);
  control("number").onchange = (event) => open(event.target.value - 1);
  control("undo").onclick = () => model.send({ action: "undo" });
  control("points").onchange = control("guess").onchange = draw;
  model.on("change:photo", showPhoto);
  for (const name of ["shapes", "guess"]) model.on(`change:${name}`, draw);
  for (const name of ["shapes", "undoable", "busy", "status", "problem"]) {
    model.on(`change:${name}`, showControls);
  }
  showControls();
  showPhoto();
  open(model.get("photo").number); // Nothing is encoded until somebody looks.
}

export default { render };
