"use strict";
// Shows the clips behind a cell. All that it knows of a sample is in its row of the samples' table.
const PAGE = 4;
const OVERLAY = "The rater's evidence";
const $ = (selector, within = document) => within.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const rows = $("#samples").tBodies[0].rows;
const steps = [...$("#samples").tHead.querySelectorAll("[data-step]")].map((cell) => Number(cell.dataset.step));
const dialog = $("dialog");

// The step null stands for the final video.
const cellOf = (row, step) => row.cells[1 + (step === null ? steps.length : steps.indexOf(step))];
const stepsOf = (row) => steps.filter((step) => cellOf(row, step).className);
const casesOf = (number) => data.cells[number].map((index) => data.cases[index]);
const source = (path) => (Object.hasOwn(data.carried, path) ? data.carried[path] : path);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function view(path, description) {
  const still = /\.(png|jpe?g|webp)$/i.test(path);
  const element = still
    ? make("img", { alt: description, title: description })
    : make("video", { muted: true, playsInline: true, preload: "auto" });
  element.addEventListener("error", () => {
    const article = element.closest("article");
    const link = make("a", { href: path }, "This file");
    element.replaceWith(make("div", { className: "lost" }, link, " is not beside the report, or the browser cannot show it."));
    article?.dispatchEvent(new Event("loadeddata"));
  });
  element.addEventListener("loadedmetadata", () => {
    element.parentElement?.classList.toggle("landscape", element.videoWidth > 1.2 * element.videoHeight);
  });
  element.src = source(path);
  return element;
}

function side(row, step) {
  const cell = cellOf(row, step);
  const name = step === null ? "Final video" : `Step ${step}`;
  const clip = $("a", cell)?.getAttribute("href");
  const views = [clip && view(clip, name), cell.dataset.overlay && view(cell.dataset.overlay, OVERLAY)].filter(Boolean);
  return make(
    "figure",
    {},
    make("div", { className: "views" }, ...(views.length ? views : [make("div", { className: "lost" }, "No clip.")])),
    make("figcaption", {}, make("b", { className: cell.className }, `${name}: ${cell.textContent}`), make("p", {}, cell.title)),
  );
}

// The two clips start together, start again together, and share one slider.
function play(article) {
  const [button, slider] = $(".player", article).children;
  const videos = () => [...article.querySelectorAll("video")];
  let playing = true;
  const resume = () => {
    button.textContent = playing ? "Pause" : "Play";
    $(".player", article).style.display = videos().length ? "" : "none";
    for (const video of videos()) playing ? video.play().catch(() => {}) : video.pause();
  };
  const when = (name, holds, then) => article.addEventListener(name, () => videos().every(holds) && then(), true);
  when("loadeddata", (video) => video.readyState >= 2, resume);
  when("ended", (video) => video.ended, () => setTimeout(() => videos().every((video) => video.ended) && resume(), 700));
  when("timeupdate", () => playing, () => {
    const [first] = videos();
    if (first?.duration) slider.value = (slider.max * first.currentTime) / first.duration;
  });
  button.onclick = () => {
    playing = !playing;
    resume();
  };
  slider.oninput = () => {
    playing = false;
    resume();
    for (const video of videos()) if (video.duration) video.currentTime = (video.duration * slider.value) / slider.max;
  };
  if (!videos().length) resume();
}

function leadingTo(index, step) {
  const own = stepsOf(rows[index]);
  return [index, step === null ? null : own[Math.max(own.indexOf(step) - 1, 0)], step];
}

function card([index, before, after]) {
  const row = rows[index];
  const article = $("#card").content.firstElementChild.cloneNode(true);
  $("h4", article).textContent = row.cells[0].textContent;
  $(".prompt", article).textContent = data.prompts[row.dataset.prompt];
  for (const step of stepsOf(row)) {
    const cell = cellOf(row, step);
    const chip = make("button", { className: cell.className, title: `Step ${step}: ${cell.textContent}` }, step);
    if (step === before || step === after) chip.setAttribute("aria-current", "true");
    chip.onclick = () => {
      release(article);
      article.replaceWith(card(leadingTo(index, step)));
    };
    $(".course", article).append(chip);
  }
  $(".sides", article).append(...[...new Set([before, after])].map((step) => side(row, step)));
  const label = cellOf(row, after).dataset.label ?? "";
  if (label.startsWith(`${before}:`)) $(".label", article).textContent = `Label: ${label.slice(label.indexOf(":") + 1)}`;
  play(article);
  return article;
}

// A browser keeps only so many players, and frees a removed one late.
function release(within) {
  for (const video of within.querySelectorAll("video")) {
    video.removeAttribute("src");
    video.load();
  }
}

function fill(place, cases) {
  release(place);
  place.replaceChildren(...cases.map(card));
}

function open(title, cases, start = 0) {
  const end = Math.min(start + PAGE, cases.length);
  $("#viewed").textContent = title;
  $("#range").textContent = `${start + 1} to ${end} of ${cases.length}`;
  Object.assign($("#earlier"), { disabled: !start, onclick: () => open(title, cases, start - PAGE) });
  Object.assign($("#later"), { disabled: end === cases.length, onclick: () => open(title, cases, end) });
  fill($(".cards", dialog), cases.slice(start, end));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-cell]");
  const cell = event.target.closest("td");
  if (button) {
    const heading = cell?.closest("table").rows[0].cells[cell.cellIndex].textContent;
    open(button.dataset.title ?? `${cell.parentElement.dataset.name}: ${heading}`, casesOf(button.dataset.cell));
  } else if (cell?.closest("#samples") && cell.className && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    open("Sample", [leadingTo(cell.parentElement.sectionRowIndex, steps[cell.cellIndex - 1] ?? null)]);
  } else if (event.target === $("#close")) {
    dialog.close();
  }
});
document.addEventListener("keydown", (event) => {
  if (dialog.open && event.target.type !== "range") $({ ArrowLeft: "#earlier", ArrowRight: "#later" }[event.key] ?? "#none")?.click();
});
dialog.addEventListener("close", () => dialog.open || fill($(".cards", dialog), []));
for (const place of document.querySelectorAll("[data-of]")) fill(place, casesOf(place.dataset.of).slice(0, place.dataset.first));
