// The lists of commands and objects, and their marks in the 3D view. Text is inserted only as text nodes.
"use strict";

const COLOURS = { found: 0x3ddc84, ambiguous: 0xffb830, object: 0x6cb6ff, goal: 0xff6bd6, room: 0xbf8cf2 };
// In an ambiguous answer, the candidates with at least this fraction of the best score are marked.
const RIVAL_FRACTION = 0.5;
const GOAL_RADIUS = 0.22;

const byId = (id) => document.getElementById(id);
const formatPoint = (numbers) => `(${numbers.map((number) => number.toFixed(2)).join(", ")})`;

function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function createBoxMark(object, colour, isChosen) {
  const corner = (index) => object.size.map((side, axis) => side * (((index >> axis) & 1) - 0.5));
  const edgesFrom = (index) => [1, 2, 4].filter((bit) => !(index & bit)).flatMap((bit) => [index, index | bit]);
  const ends = [0, 1, 2, 3, 4, 5, 6].flatMap(edgesFrom).map(corner);
  const label = isChosen
    ? createElement("div", "label chosen", createElement("b", "", object.label), createElement("div", "", object.description))
    : createElement("div", "label", object.label);
  return { position: object.center, yaw: object.yaw, ends, colour, isChosen, label, labelHeight: object.size[2] / 2 };
}

// Creates the labelled floor outline of a room or a named location.
function createRoomMark({ center: [x, y, z], size: [width, depth, height], yaw, description }) {
  const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([u, v]) => [(u * width) / 2, (v * depth) / 2, 0]);
  const ends = corners.flatMap((corner, index) => [corner, corners[(index + 1) % 4]]);
  const label = createElement("div", "label", createElement("i", "", description));
  return { position: [x, y, z - height / 2 + 0.05], yaw, ends, colour: COLOURS.room, isChosen: false, label, labelHeight: 0 };
}

// Creates a ring on the floor at `position`, with an arrow in the direction of `yaw`.
function createGoalMark({ position, yaw }) {
  const onRing = (step) => [Math.cos((step * Math.PI) / 12), Math.sin((step * Math.PI) / 12), 0];
  const ring = Array.from({ length: 24 }, (_, step) => [onRing(step), onRing(step + 1)]).flat();
  const arrow = [[0, 0, 0], [1.3, 0.4, 0], [1.3, -0.4, 0]].flatMap((end) => [end, [1.8, 0, 0]]);
  const ends = [...ring, ...arrow].map((end) => end.map((length) => length * GOAL_RADIUS));
  const label = createElement("div", "label", "goal");
  return { position, yaw, ends, colour: COLOURS.goal, isChosen: true, label, labelHeight: 0 };
}

function createAnswerEntry({ command, status, reply, candidates, goal }) {
  const rivals = candidates.filter(({ score }) => score >= RIVAL_FRACTION * candidates[0].score);
  const chosen = { found: candidates.slice(0, 1), ambiguous: rivals }[status] ?? [];
  const details = candidates.map(({ label, score, center }) => `${label}, ${score.toFixed(2)}, at ${formatPoint(center)}`);
  if (goal) details.push(`goal at ${formatPoint(goal.position)}`);
  const outcome = createElement("span", "", createElement("span", `status ${status}`, `${status.replaceAll("_", " ")}: `), reply);
  return {
    list: "answers",
    content: [createElement("b", "", command), outcome, ...details.map((detail) => createElement("small", "detail", detail))],
    chosen,
    marks: () => [...chosen.map((object) => createBoxMark(object, COLOURS[status], true)), ...(goal ? [createGoalMark(goal)] : [])],
  };
}

function createObjectEntry(object) {
  const size = object.size.map((side) => side.toFixed(2)).join(" × ");
  const detail = createElement("small", "detail", `score ${object.score.toFixed(2)}, at ${formatPoint(object.center)}, ${size} m`);
  return {
    list: "objects",
    content: [createElement("b", "", `${object.label} #${object.id}`), createElement("span", "", object.description), detail],
    chosen: [object],
    marks: () => [createBoxMark(object, COLOURS.found, true)],
  };
}

function openStage(origin) {
  try {
    return new Stage(document.querySelector("main"), byId("labels"), origin);
  } catch (error) {
    console.error(error);
    byId("failure").hidden = false;
    return null;
  }
}

function connectSliders(stage) {
  const { low, high } = stage.ranges[2];
  Object.assign(byId("cut"), { min: low, max: high + 1, value: stage.cut.constant });
  byId("cut").oninput = byId("size").oninput = () => {
    stage.cut.constant = byId("cut").valueAsNumber;
    stage.pointScale = byId("size").valueAsNumber;
    stage.drawMoving();
  };
}

function main({ title, origin, points, objects, rooms, answers }) {
  const stage = openStage(origin);
  if (stage) connectSliders(stage);
  document.title = byId("title").textContent = title;
  const shown = stage && stage.count < points ? `${stage.count.toLocaleString("en")} of ` : "";
  byId("summary").textContent = `${shown}${points.toLocaleString("en")} points`;

  const entries = [...answers.map(createAnswerEntry), ...objects.map(createObjectEntry)];
  let selected = answers.length ? entries[0] : null;
  const update = () => {
    for (const entry of entries) entry.button.setAttribute("aria-pressed", entry === selected);
    const isOther = (object) => byId("all").checked && !selected?.chosen.some(({ id }) => id === object.id);
    const others = objects.filter(isOther).map((object) => createBoxMark(object, COLOURS.object, false));
    stage?.show([...rooms.map(createRoomMark), ...others, ...(selected?.marks() ?? [])]);
  };
  for (const entry of entries) {
    entry.button = byId(entry.list).appendChild(createElement("button", "", ...entry.content));
    byId(entry.list).hidden = false;
    entry.button.onclick = () => {
      selected = selected === entry ? null : entry;
      update();
    };
  }
  Object.assign(byId("all"), { checked: !answers.length, onchange: update });
  update();
}

main(JSON.parse(byId("data").textContent));
