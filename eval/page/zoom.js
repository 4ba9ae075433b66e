// A picture is an address, or the number of one that is stored in the page.
const imageData = (own) => (typeof own === "string" ? own : `data:image/jpeg;base64,${byId(`image-${own}`).textContent}`);

// Shows an image over the whole window. The wheel, the buttons and + and - zoom, and dragging pans.
class Zoom {
  constructor() {
    const button = (text, label, action) => Object.assign(el("button", { "aria-label": label }, text), { onclick: action });
    this.image = el("img", { draggable: false });
    this.frame = el("div", {}, this.image);
    this.caption = el("span");
    this.turners = [button("‹", "Previous image", () => this.turn(-1)), button("›", "Next image", () => this.turn(1))];
    this.dialog = el("dialog", { id: "zoom" }, el("p", {}, this.caption, this.turners,
      button("−", "Zoom out", () => this.scale(1 / 1.5)), button("+", "Zoom in", () => this.scale(1.5)),
      button("Close", "Close", () => this.dialog.close())), this.frame);
    document.body.append(this.dialog);
    // The zoom is a step in the history, so that Back closes it and does nothing else.
    addEventListener("popstate", () => this.dialog.close());
    this.dialog.onclose = () => history.state?.zoom && history.back();
    this.image.onload = () => this.scale(1);
    this.frame.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.scale(Math.exp(-event.deltaY / 400), event);
    }, { passive: false });
    this.frame.addEventListener("mousemove", (event) => event.buttons && this.frame.scrollBy(-event.movementX, -event.movementY));
    this.dialog.addEventListener("keydown", ({ key }) => {
      if (key === "ArrowLeft" || key === "ArrowRight") this.turn(key === "ArrowLeft" ? -1 : 1);
      if ("+=-".includes(key)) this.scale(key === "-" ? 1 / 1.5 : 1.5);
    });
  }

  open(pictures, at) {
    Object.assign(this, { pictures, at, factor: 1 });
    for (const turner of this.turners) turner.hidden = pictures.length < 2;
    history.pushState({ zoom: true }, "");
    this.dialog.showModal();
    this.turn(0);
  }

  turn(by) {
    this.at = (this.at + by + this.pictures.length) % this.pictures.length;
    const { number, caption } = this.pictures[this.at];
    this.caption.textContent = this.image.alt = caption;
    this.image.src = imageData(number);
  }

  // The point under the pointer, or the middle, stays where it is.
  scale(by, pointer) {
    const [frame, before] = [this.frame.getBoundingClientRect(), this.image.getBoundingClientRect()];
    const [x, y] = pointer ? [pointer.clientX, pointer.clientY] : [frame.x + frame.width / 2, frame.y + frame.height / 2];
    const { naturalWidth, naturalHeight } = this.image;
    this.factor = Math.min(16, Math.max(1, this.factor * by));
    this.image.style.width = `${Math.floor(Math.min(frame.width, (frame.height * naturalWidth) / naturalHeight) * this.factor)}px`;
    const after = this.image.getBoundingClientRect();
    const grown = after.width / (before.width || after.width);
    this.frame.scrollBy(after.x + (x - before.x) * grown - x, after.y + (y - before.y) * grown - y);
  }
}
const zoom = new Zoom();

// Where pictures lie in their study: boxes on a slide's overview, or marks along a volume or film.
function placesView({ places, pictures, is_slide }) {
  if (!places?.length || !pictures.length) return "";
  const boxes = places.map((box) => el("i", { style: ["left", "top", "width", "height"].map((side, at) => `${side}:${100 * box[at]}%`).join(";") }));
  const label = is_slide ? "Where these fields lie on the slide" : "Where these lie in the study, from its first picture to its last";
  return el("figure", {}, el("div", { class: is_slide ? "places" : "places bar" },
    is_slide && el("img", { alt: "The whole slide", src: imageData(pictures[0]) }), boxes), el("figcaption", {}, label));
}

// `images` are a question's, in order. Each has its `pictures`, and a volume or a slide their `captions` and `places`.
function picturesView(images, description) {
  const all = images.flatMap(({ pictures, captions }, at) => pictures.map((number, index) =>
    ({ number, caption: [images.length > 1 && `image ${at + 1}`, captions?.[index]].filter(Boolean).join(", ") })));
  const buttons = all.map(({ number, caption }, at) => Object.assign(
    el("button", { class: "picture", title: "Zoom" }, el("img", { alt: description, src: imageData(number) }), caption && el("small", {}, caption)),
    { onclick: () => zoom.open(all, at) }));
  const lacking = images.filter((image) => !image.pictures.length).length;
  const gap = lacking && (images.length > 1 ? `${lacking} of its ${images.length} images are not in this page.` : "The image is not in this page.");
  return [el("div", { class: all.length > 1 ? "pictures several" : "pictures" }, buttons), ...images.map(placesView), gap ? el("p", { class: "soft" }, gap) : ""];
}
