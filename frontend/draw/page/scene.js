
// From a stage's picture to SVG.

const LINE_HEIGHT = 14, STUB = 5, WRAP_WIDTH = 230;
const FONTS = {title: 'bold 12px sans-serif', plain: '11px sans-serif'};
const HEAVY_OPS = /matmul|convolution|attention/;

const byId = id => document.getElementById(id);
const canvas = byId('canvas'), drawing = JSON.parse(byId('drawing').textContent);

function scaled(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}
const bytesText = bytes => scaled(bytes, ['B', 'kB', 'MB', 'GB', 'TB']);
const timeText = microseconds => scaled(microseconds, ['µs', 'ms', 's']);
const unitTimeText = ({microseconds}) =>
  microseconds ? `${timeText(microseconds)} ${drawing.device ? 'measured' : 'estimated'}` : '';
const withoutPlace = reason => reason.replace(/^.*?:\d+:\d+: /, '');
const titleOf = box => box.unit?.microseconds ? `${box.title}  ·  ${unitTimeText(box.unit)}` : box.title;

// Text

const ruler = document.createElement('canvas').getContext('2d'), widths = new Map();

function line(text, font = 'plain') {
  const width = once(widths, font + text, () => Object.assign(ruler, {font: FONTS[font]}).measureText(text).width);
  return {text, font, width};
}

function clip(text, most) {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, most - 1).join('')}…` : text;
}

function wrap(text, mostLines) {
  const rows = [];
  for (const word of text?.split(' ').map(whole => clip(whole, 48)) ?? []) {
    if (rows.length && line(`${rows.at(-1)} ${word}`).width <= WRAP_WIDTH) rows.push(`${rows.pop()} ${word}`);
    else rows.push(word);
  }
  return rows.slice(0, mostLines).map((row, i) => line(i + 1 === mostLines && rows[i + 1] ? `${row} …` : row));
}

const block = (lines, padX, padY) => ({
  lines, padX, padY,
  width: Math.max(...lines.map(({width}) => width)) + 2 * padX,
  height: lines.length * LINE_HEIGHT + 2 * padY,
});

// Pictures

function outermostBox(picture, box) {
  while (picture.boxes[box]?.box !== undefined) box = picture.boxes[box].box;
  return box;
}

// "2 mul, add"
function countOps(nodes) {
  const counts = new Map();
  for (const {op} of nodes) if (op) counts.set(op, (counts.get(op) ?? 0) + 1);
  return [...counts].map(([op, count]) => count > 1 ? `${count}\u00a0${op}` : op).join(', ');
}

// What is drawn: a shape for each node, or if `isFolded` one for all those of each outermost box.
function shapesOf(picture, isFolded) {
  const shapes = [], folds = new Map();
  const add = shape => shapes.push({...shape, nodes: [], tensors: new Map()}) - 1;
  const shapeOf = picture.nodes.map(node => {
    const fold = isFolded ? outermostBox(picture, node.box) : undefined;
    const shape = fold === undefined ? add({box: node.box}) : once(folds, fold, () => add({fold}));
    shapes[shape].nodes.push(node);
    return shape;
  });
  const seen = new Set(), edges = [];
  picture.edges.forEach(({tensor, reader}, index) => {
    const from = shapeOf[picture.tensors[tensor].node], to = shapeOf[reader], key = `${tensor} ${to}`;
    if (from === to || (shapes[to].fold !== undefined && seen.has(key))) return;
    seen.add(key);
    edges.push({index, from, to, tensor});
  });
  const leaving = new Set(edges.map(edge => edge.tensor));
  picture.tensors.forEach((tensor, index) => {
    const shape = shapes[shapeOf[tensor.node]];
    if (shape.fold === undefined || leaving.has(index)) shape.tensors.set(index, tensorBlock(tensor));
  });
  return {shapes, shapeOf, edges};
}

function tensorBlock({type, strides, bytes}) {
  const lines = [line(clip(type, 48) + (bytes === undefined ? '' : `  ${bytesText(bytes)}`))];
  return block(strides ? [...lines, line(clip(`strides${strides}`, 56))] : lines, 3, 0);
}

// A shape is its body, with the labels of its results side by side on the edges below.
function measureShape(picture, shape) {
  const box = picture.boxes[shape.fold], [node] = shape.nodes;
  const lines = box ? [line(clip(titleOf(box), 56), 'title'), ...wrap(countOps(shape.nodes), 3)]
    : [line(clip(node.label, 40), 'title'), ...node.detail ? [line(clip(node.detail, 36))] : []];
  const body = shape.body = block(lines, 10, 4), labels = [...shape.tensors.values()];
  const across = labels.reduce((x, label) => (label.offset = x + label.width / 2, x + label.width + 8), 0) - 8;
  for (const label of labels) label.offset -= across / 2;
  if (labels.length > 1) body.width = Math.max(body.width, across);
  shape.width = Math.max(body.width, across);
  shape.height = body.height + labels.reduce((height, label) => Math.max(height, STUB + label.height), 0);
  shape.topWidth = body.width - 12;
}

// SVG

function svg(parent, tag, attributes) {
  const element = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  return element;
}

function paintBlock(group, {lines, padX, padY}, frame, radius) {
  const x = frame.x + (group.classList.contains('middle') ? frame.width / 2 : padX);
  svg(group, 'rect', {...frame, rx: radius});
  lines.forEach(({text, font}, i) => {
    svg(group, 'text', {x, y: frame.y + padY + 11 + i * LINE_HEIGHT, class: font}).textContent = text;
  });
}

function pathThrough(corners) {
  return corners.map(([x, y], i) => {
    if (!i) return `M${x} ${y}`;
    const [lastX, lastY] = corners[i - 1], middle = (y + lastY) / 2;
    return Math.abs(x - lastX) < .5 ? `V${y}` : `C${lastX} ${middle} ${x} ${middle} ${x} ${y}`;
  }).join('');
}

// A part is what can be selected: {kind, index}, where `kind` is node, box or edge. The scene has the elements and the
// frame of each, and each element has its part as `subject`.
class Scene {
  constructor(picture, isFolded) {
    const {shapes, shapeOf, edges} = shapesOf(picture, isFolded);
    const boxes = isFolded ? [] : picture.boxes.map(box => {
      const text = block([line(clip(titleOf(box), 56), 'title'), ...wrap(box.unit?.method, 4)], 8, 4);
      return {box: box.box, text, width: text.width, head: text.height};
    });
    for (const shape of shapes) measureShape(picture, shape);
    for (const edge of edges) {
      const {reason} = picture.edges[edge.index], {bytes} = picture.tensors[edge.tensor];
      edge.offset = shapes[edge.from].tensors.get(edge.tensor).offset;
      if (!reason) continue;
      const title = line(`Not fused: ${bytesText(bytes ?? 0)}`, 'title');
      edge.note = block([title, ...wrap(withoutPlace(reason), 4)], 8, 4);
    }
    const layout = layOut({boxes, nodes: shapes, edges});

    Object.assign(this, {picture, width: layout.width, height: layout.height, drawn: {node: [], box: [], edge: []}});
    this.root = svg(document.createDocumentFragment(), 'g');
    boxes.forEach((box, i) => this.paintBox(i, layout.boxes[i]));
    edges.forEach((edge, i) =>
      this.paintEdge(edge, layout.edges[i], layout.nodes[edge.from].y + shapes[edge.from].body.height));
    boxes.forEach((box, i) => this.paintHead(i, box.text, layout.boxes[i]));
    const notes = new Set();
    edges.forEach((edge, i) => edge.note && this.paintNote(edge, layout.edges[i].note, notes));
    const drawn = shapes.map((shape, i) => this.paintShape(shape, layout.nodes[i]));
    this.drawn.node = shapeOf.map(shape => drawn[shape]);
  }

  // Its entry of `drawn`. What a folded box hides is drawn as that box, and a repeated edge as its first.
  find({kind, index}) {
    const {picture, drawn} = this;
    if (kind === 'node' || drawn[kind][index]) return drawn[kind][index];
    return kind === 'box' ? drawn.box[outermostBox(picture, index)] : drawn.node[picture.edges[index].reader];
  }

  add(kind, index, classes, frame) {
    const group = Object.assign(svg(this.root, 'g', {class: classes.filter(Boolean).join(' ')}), {subject: {kind, index}});
    if (frame) Object.assign(this.drawn[kind][index] ??= {elements: []}, {frame}).elements.push(group);
    return group;
  }

  paintBox(index, frame) {
    const {kind, change} = this.picture.boxes[index];
    svg(this.add('box', index, ['box', kind, change], frame), 'rect', {...frame, rx: 6});
  }

  paintHead(index, text, frame) {
    const {kind, change} = this.picture.boxes[index];
    paintBlock(this.add('box', index, ['head', kind, change], frame), text, {...frame, height: text.height}, 6);
  }

  paintEdge({index, tensor}, {corners, isLong}, top) {
    const {memory, reason} = this.picture.edges[index], [x, y] = corners[0];
    const classes = ['edge', memory && 'memory', reason && 'unfused', isLong && 'long'];
    const group = this.add('edge', index, classes, {x, y, width: 0, height: 0});
    const d = pathThrough([[x, top], ...corners]);
    // 1 for what stays on chip and up to a kilobyte, and 3 for a gigabyte.
    const weight = memory ? clamp(Math.log10(this.picture.tensors[tensor].bytes) / 3, 1, 3) : 1;
    svg(group, 'path', {d, 'stroke-width': weight});
    svg(group, 'path', {d, class: 'grip'});
  }

  // Edges of one tensor into one unit share a note.
  paintNote({index, note}, frame, painted) {
    const key = `${frame.x} ${frame.y}`;
    this.drawn.edge[index].frame = frame;
    if (!painted.has(key)) paintBlock(this.add('edge', index, ['note', 'middle'], frame), note, frame, 3);
    painted.add(key);
  }

  paintShape({fold, box, nodes, body, tensors}, {x, y, width}) {
    const {picture} = this, [node] = nodes, middle = x + width / 2, isFold = fold !== undefined;
    const [kind, index] = isFold ? ['box', fold] : ['node', node.index];
    const looks = isFold ? ['folded', picture.boxes[fold].change ?? (nodes.some(({change}) => change) && 'altered')]
      : [node.kind, HEAVY_OPS.test(node.op) && 'heavy', node.change];
    const frame = {x: middle - body.width / 2, y, width: body.width, height: body.height};
    const group = this.add(kind, index, ['node', 'middle', ...looks], frame);
    paintBlock(group, body, frame, node.kind && !isFold ? 11 : 4);
    for (const [tensor, label] of tensors) {
      const ground = picture.boxes[box] && `in-${picture.boxes[box].kind}`;
      const classes = ['tensor', 'middle', 'bytes' in picture.tensors[tensor] && 'memory', ground];
      const left = middle + label.offset - label.width / 2;
      const place = {x: left, y: y + body.height + STUB, width: label.width, height: label.height};
      paintBlock(this.add(kind, index, classes), label, place, 2);
    }
    return this.drawn[kind][index];
  }
}
