
// The text beside the graph: the list of stages, what a stage did, and the details of a part.

const MOST_ROWS = 300;

// Strings among the children become text, never markup.
function html(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
const shortPlace = place => place?.replace(/^.*\//, '');
const paragraph = (text, className = '') => text && html('p', {className}, text);
const section = (title, rows) => rows.length ? [html('h3', {}, title), rows] : [];

// Clicking it selects `part`, if there is one.
const row = (part, text, side, below) => html('button', {className: 'row', subject: part, disabled: !part},
  side && html('span', {}, side), text, below && html('small', {}, below));

function rows(list, make) {
  const rest = list.length - MOST_ROWS;
  return [...list.slice(0, MOST_ROWS).map(make), ...rest > 0 ? [paragraph(`and ${rest} more`, 'idle')] : []];
}

const nodePart = index => index === undefined ? undefined : {kind: 'node', index};
const mentionRow = ({node, label, place}, below) => row(nodePart(node), label, shortPlace(place), below);

// Stages

const isPass = stage => 'microseconds' in stage;
const changedNodes = stage => stage.changed ? stage.picture.nodes.filter(node => node.change) : [];

// One edge for each tensor and unit that reads it.
function unfusedEdges(picture) {
  const first = new Map();
  for (const edge of picture.edges.filter(({reason}) => reason)) {
    const unit = outermostBox(picture, picture.nodes[edge.reader].box) ?? `node ${edge.reader}`;
    once(first, `${edge.tensor} ${unit}`, () => edge);
  }
  return [...first.values()];
}

function countsText({nodes, boxes, bytes}) {
  const units = boxes.filter(box => box.unit).length, fusions = boxes.filter(box => box.kind === 'fusion').length;
  const ops = counted(nodes.filter(node => node.op).length, 'node');
  const groups = units ? counted(units, 'unit') : fusions && counted(fusions, 'fusion');
  return [ops, groups, bytesText(bytes)].filter(Boolean).join(', ');
}

function stageRow(stage) {
  const isIdle = isPass(stage) && !stage.changed;
  const side = isPass(stage) && `${isIdle ? 'no change, ' : ''}${timeText(stage.microseconds)}`;
  const button = row({kind: 'stage', index: stage.index}, `${stage.index} ${stage.name}`, side,
    !isIdle && countsText(stage.picture));
  button.classList.toggle('idle', isIdle);
  return button;
}

function unitRows(units) {
  const total = units.reduce((sum, {unit}) => sum + unit.microseconds, 0);
  const longest = units.reduce((most, {unit}) => Math.max(most, unit.microseconds), 0);
  const time = drawing.device
    ? `The plan took ${timeText(drawing.microseconds)} on ${drawing.device}, and its units ${timeText(total)} in all.`
    : total && `Nothing was run. The cost model estimates ${timeText(total)} in all.`;
  const title = total ? `Units, with ${drawing.device ? 'measured' : 'estimated'} times` : 'Units';
  return [paragraph(time), section(title, rows(units, box => {
    const button = row({kind: 'box', index: box.index}, box.title, total && timeText(box.unit.microseconds));
    button.classList.add('share');
    button.style.setProperty('--share', `${total && 100 * box.unit.microseconds / longest}%`);
    return button;
  }))];
}

const folder = (title, contents) => html('details', {}, html('summary', {}, title), contents);

function describeStage(stage) {
  const {picture} = stage, rules = new Map(), units = picture.boxes.filter(box => box.unit);
  for (const use of stage.rules) once(rules, use.text, () => []).push(use);
  const marked = change =>
    changedNodes(stage).filter(node => node.change === change).map(node => ({...node, node: node.index}));
  const changes = [['added', marked('added')], ['altered', marked('altered')], ['removed', stage.removed]]
    .filter(([, list]) => list.length)
    .map(([verb, list]) => folder(`${counted(list.length, 'node')} ${verb}`,
      rows(list, mention => mentionRow(mention))));
  const made = stage.changed ? picture.boxes.filter(box => box.change) : [];
  if (made.length) changes.push(folder(`${made.length} new ${made.length > 1 ? 'boxes' : 'box'}`,
    rows(made, box => row({kind: 'box', index: box.index}, box.title, '', countOps(box.nodes)))));
  if (stage.changed && !changes.length) changes.push(paragraph('Only order, names or grouping changed.'));
  return [
    html('h2', {}, isPass(stage) ? `After ${stage.name}` : stage.index ? 'The plan' : 'As written'),
    isPass(stage) &&
      paragraph(`The pass took ${timeText(stage.microseconds)}${stage.changed ? '' : ' and changed nothing'}.`),
    paragraph(`${countsText(picture)} read and written.`),
    units.length && unitRows(units),
    section('Changes', changes),
    section('Rules applied', [...rules].map(([rule, uses]) =>
      folder(`${rule} × ${uses.length}`, rows(uses, use => mentionRow(use))))),
    section('Remarks', rows(stage.remarks, remark => mentionRow(remark, remark.text))),
    section('Not fused', rows(unfusedEdges(picture), edge => {
      const tensor = picture.tensors[edge.tensor];
      return row({kind: 'edge', index: edge.index}, edgeTitle(picture, edge), bytesText(tensor.bytes ?? 0),
        withoutPlace(edge.reason));
    })),
  ];
}

// Parts

const tensorText = ({type, strides, bytes}) =>
  `${type}${strides ? ` strides${strides}` : ''}${bytes === undefined ? '' : `, ${bytesText(bytes)}`}`;
const edgeTitle = ({nodes, tensors}, edge) =>
  `${nodes[tensors[edge.tensor].node].label} → ${nodes[edge.reader].label}`;

function describeNode({picture, remarks}, node) {
  const box = picture.boxes[node.box];
  return [
    html('h2', {}, node.kind ? `${node.kind} ${node.label}` : node.label),
    paragraph(node.detail, 'code'),
    paragraph(node.place, 'idle'),
    box && row({kind: 'box', index: box.index}, `in ${box.title}`),
    section('Reads', rows(node.ins, ({tensor, port}) => {
      const read = picture.tensors[tensor];
      return row(nodePart(read.node), picture.nodes[read.node].label, port, tensorText(read));
    })),
    section('Gives', node.results.map(tensor => paragraph(tensorText(tensor), 'code'))),
    section('Read by', rows(node.outs, ({reader, port, reason}) =>
      row(nodePart(reader), picture.nodes[reader].label, port, reason && `not fused: ${reason}`))),
    section('Remarks', remarks.filter(remark => remark.node === node.index).map(remark => paragraph(remark.text))),
  ];
}

function describeBox({title, unit, nodes}) {
  const flops = unit?.flops && scaled(unit.flops, ['FLOP', 'kFLOP', 'MFLOP', 'GFLOP', 'TFLOP']);
  const work = unit && [unitTimeText(unit), flops, bytesText(unit.bytes)];
  return [
    html('h2', {}, title),
    unit && [
      paragraph(unit.method),
      paragraph(work.filter(Boolean).join(', ')),
      section('Steps', unit.kernels ? [paragraph(unit.kernels, 'code')] : []),
      section('Knobs', unit.knobs ? [paragraph(unit.knobs.replaceAll('\n', ' '), 'code')] : []),
    ],
    section('Nodes', rows(nodes, node => row(nodePart(node.index), node.label, shortPlace(node.place)))),
  ];
}

function describeEdge({picture}, edge) {
  const tensor = picture.tensors[edge.tensor];
  return [
    html('h2', {}, tensor.name ?? 'A tensor'),
    paragraph(tensorText(tensor), 'code'),
    paragraph(edge.memory ? 'It passes through memory here.' : 'It does not pass through memory here.'),
    paragraph(edge.reason && `Not fused: ${edge.reason}`, 'reason'),
    row(nodePart(tensor.node), picture.nodes[tensor.node].label, 'from'),
    row(nodePart(edge.reader), picture.nodes[edge.reader].label, edge.port ? `to ${edge.port}` : 'to'),
  ];
}

function describePart(stage, {kind, index}) {
  const {nodes, boxes, edges} = stage.picture;
  if (kind === 'node') return describeNode(stage, nodes[index]);
  return kind === 'box' ? describeBox(boxes[index]) : describeEdge(stage, edges[index]);
}
