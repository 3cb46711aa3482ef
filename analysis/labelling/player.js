// Plays one film, or two in step, from the pictures of their frames.

const REST = 900; // ms on the last frame before the loop starts again

export function picture(source) {
  return new Promise((resolve, reject) => {
    const image = new Image();
    image.onload = () => resolve(image);
    image.onerror = () => reject(new Error("The browser cannot draw it."));
    image.src = source;
  });
}

export class Player {
  #stage;
  #report;
  #films = [];
  #timer;
  #interval = 0;
  frame = 0;
  length = 0;
  playing = false;

  constructor(stage, report) {
    this.#stage = stage;
    this.#report = report;
  }

  show(films) {
    this.#films = films.map(({ frames }) => {
      const canvas = document.createElement("canvas");
      [canvas.width, canvas.height] = [frames[0].naturalWidth, frames[0].naturalHeight];
      return { frames, canvas };
    });
    this.#stage.replaceChildren(...this.#films.map(({ canvas }) => canvas));
    this.length = Math.max(0, ...films.map(({ frames }) => frames.length));
    this.#interval = (1000 * Math.max(...films.map(({ seconds }) => seconds))) / (this.length - 1);
    this.#go(0, this.length > 1);
  }

  toggle() {
    const ended = !this.playing && this.frame === this.length - 1;
    this.#go(ended ? 0 : this.frame, !this.playing && this.length > 1);
  }

  seek(frame) {
    this.#go(Math.max(0, Math.min(frame, this.length - 1)), false);
  }

  back() {
    this.seek(this.frame - 1);
  }

  forward() {
    this.seek(this.frame + 1);
  }

  first() {
    this.seek(0);
  }

  last() {
    this.seek(this.length - 1);
  }

  // A slow browser plays more slowly, and drops no frame.
  #go(frame, playing) {
    clearTimeout(this.#timer);
    [this.frame, this.playing] = [frame, playing];
    if (playing) {
      const next = (frame + 1) % this.length;
      this.#timer = setTimeout(() => this.#go(next, true), next ? this.#interval : REST);
    }
    for (const { frames, canvas } of this.#films) {
      canvas.getContext("2d").drawImage(frames[Math.min(frame, frames.length - 1)], 0, 0);
    }
    this.#report(this);
  }
}
