
// What is on show, and how the mouse and the keys change it.

const LEAST_READABLE_SCALE = .6, MARGIN = 24, PAN_STEP = 80, ZOOM_STEP = 1.25;

const view = {x: 0, y: 0, scale: 1, isMoved: false};
let stage, scene, selected, hovered, isFolded = false;

// Numbers the parts, and adds the references that run the other way.
function link(picture) {
  const {boxes, nodes, tensors, edges} = picture;
  boxes.forEach((box, index) => Object.assign(box, {index, nodes: []}));
  nodes.forEach((node, index) => {
    Object.assign(node, {index, ins: [], outs: [], results: []});
    for (let box = boxes[node.box]; box; box = boxes[box.box]) box.nodes.push(node);
  });
  for (const tensor of tensors) nodes[tensor.node].results.push(tensor);
  edges.forEach((edge, index) => {
    nodes[edge.reader].ins.push(Object.assign(edge, {index}));
    nodes[tensors[edge.tensor].node].outs.push(edge);
  });
  return Object.assign(picture, {scenes: new Map()});
}

// The view

function moveTo(x, y, scale = view.scale) {
  Object.assign(view, {x, y, scale, isMoved: true});
  byId('view').setAttribute('transform', `translate(${x} ${y}) scale(${scale})`);
  canvas.classList.toggle('far', scale < .3);
}

const pan = (dx, dy) => moveTo(view.x + dx, view.y + dy);
const widthScale = () => Math.min((canvas.clientWidth - 2 * MARGIN) / scene.width, 1.2);
const wholeScale = () => Math.min((canvas.clientHeight - 2 * MARGIN) / scene.height, widthScale());
const onScreen = ({x, y, width}) => ({x: view.x + (x + width / 2) * view.scale, y: view.y + y * view.scale});

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = clamp(view.scale * factor, wholeScale() / 2, 4), ratio = scale / view.scale;
  moveTo(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
}

// All of it if that can be read, and else its top.
function goHome() {
  const scale = wholeScale() >= LEAST_READABLE_SCALE ? wholeScale() : clamp(widthScale(), LEAST_READABLE_SCALE, 1);
  const first = scene.drawn.node.reduce((a, b) => b.frame.y < a.frame.y ? b : a).frame;
  const middle = scale > widthScale() ? first.x + first.width / 2 : scene.width / 2;
  moveTo(canvas.clientWidth / 2 - middle * scale, MARGIN, scale);
  view.isMoved = false;
}

function fit() {
  const scale = wholeScale();
  if (view.scale === scale) goHome();
  else moveTo((canvas.clientWidth - scene.width * scale) / 2, MARGIN, scale);
}

function reveal(frame) {
  if (view.scale < LEAST_READABLE_SCALE) zoom(1 / view.scale);
  const {x, y} = onScreen(frame), {clientWidth: width, clientHeight: height} = canvas;
  const reach = Math.min(frame.width * view.scale / 2 + MARGIN, width / 2);
  const isHidden = y < 0 || y + frame.height * view.scale > height - MARGIN;
  const top = isHidden ? Math.max((height - frame.height * view.scale) / 2, MARGIN) : y;
  pan(clamp(x, reach, width - reach) - x, top - y);
}

// Selection

function showDetails() {
  const part = hovered ?? selected;
  byId('selection').replaceChildren(...html('div', {}, part && describePart(stage, part)).childNodes);
}

function select(part, shouldReveal) {
  selected = part;
  hovered = undefined;
  for (const element of scene.root.querySelectorAll('.lit')) element.classList.remove('lit');
  showDetails();
  if (!part) return;
  const node = part.kind === 'node' && stage.picture.nodes[part.index];
  const edges = node ? [...node.ins, ...node.outs].map(({index}) => scene.drawn.edge[index]) : [];
  const drawn = scene.find(part);
  for (const lit of [drawn, ...edges]) for (const element of lit?.elements ?? []) element.classList.add('lit');
  if (shouldReveal && drawn) reveal(drawn.frame);
  byId('selection').parentNode.scrollTop = 0;
}

// Selects the next of `list`, which holds parts of one kind in order, after the selected one.
function step(kind, list, direction) {
  const at = selected?.kind === kind ? selected.index : -direction * Infinity;
  const next = direction > 0 ? list.find(({index}) => index > at) ?? list[0]
    : list.findLast(({index}) => index < at) ?? list.at(-1);
  if (next) select({kind, index: next.index}, true);
}

function stepThroughChanges(direction) {
  const boxes = stage.changed ? stage.picture.boxes.filter(box => box.change && box.kind === 'fusion') : [];
  step(...boxes.length ? ['box', boxes] : ['node', changedNodes(stage)], direction);
}

function selectBoxAround() {
  const index = selected && stage.picture[{node: 'nodes', box: 'boxes'}[selected.kind]]?.[selected.index].box;
  if (index !== undefined) select({kind: 'box', index}, true);
}

function search(direction) {
  const wanted = byId('search').value.toLowerCase();
  const having = (list, key) => list.filter(part => wanted && part[key]?.toLowerCase().includes(wanted));
  const {nodes, boxes} = stage.picture;
  const found = [['node', having(nodes, 'label')], ['box', having(boxes, 'title')], ['node', having(nodes, 'place')]]
    .find(([, list]) => list.length);
  byId('search').classList.toggle('missing', !found);
  if (found) step(...found, direction);
}

// Stages

// The node that should stay where it is when the picture changes: the selected one, or else the most central.
function anchor() {
  const {nodes, boxes, edges} = stage.picture;
  if (selected?.kind === 'box') return boxes[selected.index].nodes[0];
  if (selected) return nodes[selected.kind === 'edge' ? edges[selected.index].reader : selected.index];
  const offCentre = node => {
    const {x, y} = onScreen(scene.drawn.node[node.index].frame);
    return Math.hypot(x - canvas.clientWidth / 2, y - canvas.clientHeight / 2);
  };
  return view.isMoved ? nodes.reduce((a, b) => offCentre(b) < offCentre(a) ? b : a) : undefined;
}

// The node itself, or else the last that came from its place in the source.
function counterpart(node, {nodes}) {
  if (nodes[node.index] === node) return node;
  const kin = nodes.filter(other => other.place === node.place && other.kind === node.kind);
  return kin.findLast(other => other.label === node.label) ?? (node.place && kin.at(-1));
}

function show(index) {
  if (!drawing.stages[index]) return;
  const held = stage && anchor(), before = held && onScreen(scene.drawn.node[held.index].frame);
  const wasSelected = selected, lastPicture = stage?.picture;
  stage = drawing.stages[index];
  scene = once(stage.picture.scenes, isFolded, () => new Scene(stage.picture, isFolded));
  scene.root.classList.toggle('changed', stage.changed);
  byId('view').replaceChildren(scene.root);
  byId('summary').replaceChildren(...html('div', {}, describeStage(stage)).childNodes);
  for (const button of byId('stages').children) button.setAttribute('aria-current', button.subject.index === index);

  const heir = held && counterpart(held, stage.picture);
  if (heir) {
    const after = onScreen(scene.drawn.node[heir.index].frame);
    pan(before.x - after.x, before.y - after.y);
  } else {
    goHome();
  }
  select(lastPicture === stage.picture ? wasSelected : wasSelected && heir ? nodePart(heir.index) : undefined);
}

function toggleFolding() {
  byId('fold').setAttribute('aria-pressed', isFolded = !isFolded);
  show(stage.index);
}

const toggleTheme = () => document.documentElement.classList.toggle('dark');

// Events

const partAt = event => event.target.closest('g, button')?.subject;

function listenToPointer() {
  let drag;
  canvas.onpointerdown = event => { drag = event.button ? undefined : {x: event.x, y: event.y, isMoved: false}; };
  window.onpointermove = event => {
    if (!drag || (!drag.isMoved && Math.hypot(event.x - drag.x, event.y - drag.y) < 4)) return;
    pan(event.x - drag.x, event.y - drag.y);
    drag = {x: event.x, y: event.y, isMoved: true};
  };
  window.onpointerup = window.onpointercancel = event => {
    if (drag && !drag.isMoved) select(partAt(event));
    drag = undefined;
  };
  canvas.onpointerover = canvas.onpointerleave = event => {
    if (drag || selected) return;
    hovered = partAt(event);
    showDetails();
  };
  canvas.addEventListener('wheel', event => {
    event.preventDefault();
    const pixels = event.deltaMode ? 20 : 1, {left, top} = canvas.getBoundingClientRect();
    const factor = Math.exp(-clamp(event.deltaY * pixels, -25, 25) / 100);
    if (event.ctrlKey || event.metaKey) zoom(factor, event.x - left, event.y - top);
    else pan(-event.deltaX * pixels, -event.deltaY * pixels);
  }, {passive: false});
  document.body.onclick = event => {
    const part = event.target.closest('button')?.subject;
    if (part?.kind === 'stage') show(part.index);
    else if (part) select(part, true);
  };
}

const KEYS = {
  '[': () => show(stage.index - 1),
  ']': () => show(stage.index + 1),
  j: () => step('node', stage.picture.nodes, 1),
  k: () => step('node', stage.picture.nodes, -1),
  n: () => stepThroughChanges(1),
  p: () => stepThroughChanges(-1),
  u: () => step('edge', unfusedEdges(stage.picture), 1),
  b: selectBoxAround,
  c: toggleFolding,
  f: fit,
  t: toggleTheme,
  '+': () => zoom(ZOOM_STEP),
  '=': () => zoom(ZOOM_STEP),
  '-': () => zoom(1 / ZOOM_STEP),
  '/': () => byId('search').select(),
  Escape: () => select(undefined),
  ArrowLeft: () => pan(PAN_STEP, 0),
  ArrowRight: () => pan(-PAN_STEP, 0),
  ArrowUp: () => pan(0, PAN_STEP),
  ArrowDown: () => pan(0, -PAN_STEP),
  PageUp: () => pan(0, canvas.clientHeight - PAN_STEP),
  PageDown: () => pan(0, PAN_STEP - canvas.clientHeight),
  Home: goHome,
};

function listenToKeys() {
  document.onkeydown = event => {
    if (event.target === byId('search')) {
      if (event.key === 'Enter') search(event.shiftKey ? -1 : 1);
      if (event.key === 'Escape') canvas.focus();
    } else if (KEYS[event.key] && !event.metaKey && event.ctrlKey === event.altKey) { // both are AltGr
      event.preventDefault();
      KEYS[event.key]();
    }
  };
  byId('search').oninput = () => {
    select(undefined);
    search(1);
  };
  for (const [id, key] of Object.entries({fold: 'c', 'zoom-out': '-', 'zoom-in': '+', fit: 'f', theme: 't'}))
    byId(id).onclick = KEYS[key];
}

drawing.stages.forEach((each, index) =>
  Object.assign(each, {index, picture: each.picture ? link(each.picture) : drawing.stages[index - 1].picture}));
document.title = `${drawing.graph} - Fusewright`;
byId('graph').textContent = drawing.graph;
byId('setting').textContent = drawing.setting;
byId('stages').append(...drawing.stages.map(stageRow));
if (matchMedia('(prefers-color-scheme: dark)').matches) toggleTheme();
listenToPointer();
listenToKeys();
show(drawing.chosen);
