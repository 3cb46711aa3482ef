// The page is in one phase: loading, ready, saving or broken. Only in `ready` does it take an answer.

import { Player, picture } from "./player.js";

const SETTLE = 300; // ms for which a clip shows before a key can be meant for it
const PATIENCE = 20_000; // ms to wait for a save

const $ = (id) => document.getElementById(id);
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const buttons = [...document.querySelectorAll("button")];
const page = document.body.dataset;
let view;
let loaded = new Map();
let readySince = Infinity;

const player = new Player($("stage"), ({ frame, length, playing }) => {
  $("transport").classList.toggle("idle", length < 2);
  $("toggle").textContent = playing ? "Pause" : "Play";
  $("frame").textContent = `Frame ${frame + 1} of ${length}`;
  Object.assign($("timeline"), { max: length - 1, value: frame });
});

async function call(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The command does not answer. Check that it and any ssh tunnel still run.");
  }
  if (response.status === 403) throw new Error("The command was restarted. Open the address that it printed.");
  const reply = await response.json().catch(() => ({ problem: `The command failed with status ${response.status}.` }));
  if (reply.problem) throw new Error(reply.problem);
  return { ...reply, stale: response.status === 409 };
}

function load(name) {
  if (!loaded.has(name)) {
    const loading = call(`question/${name}`).then(async (question) => {
      for (const film of question.films) film.frames = await Promise.all(film.frames.map(picture));
      return question;
    });
    loading.catch(() => loaded.delete(name));
    loaded.set(name, loading);
  }
  return loaded.get(name);
}

function enter(phase) {
  page.phase = phase;
  readySince = phase === "ready" ? performance.now() : Infinity;
  for (const button of document.querySelectorAll("[data-answer]")) button.disabled = phase !== "ready";
}

function complain(text) {
  Object.assign($("problem"), { textContent: text, hidden: !text });
}

function showProgress() {
  const left = view.kind === "done" ? "" : ` · ${count(view.left, view.kind === "pair" ? "comparison" : "clip")} left`;
  const skipped = view.skipped ? ` · ${view.skipped} skipped` : "";
  const of = (done, all, noun) => `${done.toLocaleString("en")} of ${count(all, noun)}`;
  page.kind = view.kind;
  $("rater").textContent = view.rater;
  $("block").textContent = `Block ${view.block} of ${view.blocks}${left}`;
  $("totals").textContent =
    `${of(view.clips_done, view.clips, "clip")} · ${of(view.samples_done, view.samples, "sample")}${skipped}`;
  Object.assign($("progress"), { max: view.clips, value: view.clips_done });
  $("note").textContent = view.note ?? "";
  $("undo").disabled = !view.undoable;
  $("revisit").hidden = !view.skipped;
  $("ending").textContent = view.skipped ? `Done, but for ${count(view.skipped, "skipped question")}` : "All done";
}

function showQuestion(question) {
  for (const id of ["prompt", "goal", "description"]) $(id).textContent = question[id] ?? "";
  for (const id of ["input", "reference"]) $(id).src = question[id] ?? "data:,";
  $("checklist").replaceChildren(...question.checklist.map((item) => element("li", item)));
  for (const id of ["prompt", "goal", "description", "reference", "checklist"]) {
    $(id).parentElement.hidden = !question[id]?.length;
  }
  player.show(question.films);
}

async function show(next) {
  const kept = [view?.question, next.question, next.upcoming];
  loaded = new Map([...loaded].filter(([name]) => kept.includes(name)));
  view = next;
  enter("loading");
  showProgress();
  player.show([]);
  try {
    const question = next.question && (await load(next.question));
    if (view !== next) return;
    if (question) showQuestion(question);
  } catch (error) {
    if (view !== next) return;
    const text = `This clip cannot be shown, so it takes no label. ${error.message} Skip it, or reload to try again.`;
    $("stage").replaceChildren(element("p", text));
    return enter("broken");
  }
  if (next.upcoming) load(next.upcoming);
  await new Promise(requestAnimationFrame);
  await new Promise((resolve) => setTimeout(resolve, SETTLE));
  if (view === next && page.phase === "loading") enter("ready");
}

async function act(action) {
  const before = view;
  view = { ...view }; // ends any `show` that is under way
  enter("saving");
  try {
    const next = await call("act", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ turn: view.turn, action }),
      signal: AbortSignal.timeout(PATIENCE),
    });
    complain(next.stale ? "That key was not counted: this tab was out of date. Here is the current question." : "");
    show(next);
  } catch (error) {
    complain(`Not saved. ${error.message}`);
    show({ ...before, note: "" });
  }
}

function press(button, event) {
  const { answer, action, player: control } = button.dataset;
  if (control) player[control]();
  else if (event.repeat || event.detail > 1 || button.disabled || !view || page.phase === "saving") return;
  else if (action) act(action);
  else if (event.timeStamp >= readySince) act(answer);
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  const button = buttons.find((one) => one.offsetParent && one.dataset.keys.split(",").includes(key));
  if (!button) return;
  event.preventDefault();
  press(button, event);
});

for (const button of buttons) {
  button.tabIndex = -1; // a focused button would be pressed again by Space or Enter
  button.addEventListener("mousedown", (event) => event.preventDefault());
  button.addEventListener("click", (event) => press(button, event));
}
$("timeline").addEventListener("input", (event) => player.seek(event.target.valueAsNumber));

call("view").then(show, (error) => complain(error.message));
