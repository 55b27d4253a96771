// A layered layout of a graph whose nodes lie in nested boxes. It knows sizes, and nothing of what they are for.
//
// Each box is a level, laid out before the level around it, where it is one large item. An edge is cut into links, one
// for each level that it passes, which meet at ports on the boxes' top and bottom sides.

const GAP = 18, LINE_GAP = 10, LAYER_GAP = 14, PADDING = 10;
const ORDER_SWEEPS = 8, PLACE_SWEEPS = 24;
// In one level. Past it the longest links go straight, over whatever is in their way, which bounds the work.
const MOST_BENDS = 60000;

function addItem(level, width, height, role) {
  const item = {level, width, height, role, ins: [], outs: [], above: [], below: [], x: 0, y: 0};
  level.items.push(item);
  return item;
}

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

// The thing under `key` in a map, which is made if it is new.
function once(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

// An end is an item and where a link meets it: at `offset` from its middle, or at a port of the level inside it.
const offsetOf = end => end.port ? end.port.x - end.item.width / 2 : end.offset ?? 0;
const xOf = end => end.item.x + offsetOf(end);

// Edges of one tensor share their links as far as they go the same way.
function addLink(from, to, tensor) {
  return once(to.item.shared ??= new Map(), `${tensor} ${to.slot}`, () => {
    const link = {from, to, tensor};
    from.item.outs.push(link);
    to.item.ins.push(link);
    from.item.level.links.push(link);
    return link;
  });
}

function route(edge, slot, source, target) {
  const down = [], up = [];
  let from = {item: source, offset: edge.offset}, to = {item: target, slot};
  while (from.item.level !== to.item.level) {
    const leaves = from.item.level.depth >= to.item.level.depth;
    const level = (leaves ? from : to).item.level;
    const port = once(level.ports, edge.tensor, () => addItem(level, 0, 0, leaves ? 'exit' : 'entry'));
    if (leaves) {
      down.push(addLink(from, {item: port}, edge.tensor));
      from = {item: level.item, port};
    } else {
      up.unshift(addLink({item: port}, to, edge.tensor));
      to = {item: level.item, port};
    }
  }
  let note;
  if (edge.note) {
    note = once(to.item.notes ??= new Map(), edge.tensor,
      () => addItem(to.item.level, edge.note.width, edge.note.height, 'note'));
    down.push(addLink(from, {item: note}, edge.tensor));
    from = {item: note};
  }
  return {note, links: [...down, addLink(from, to, edge.tensor), ...up]};
}

// Each item goes as late as it can, so that weights and side chains lie near their readers. One that reads more tensors
// than it gives then moves up to its sources.
function assignRanks(level) {
  const sorted = level.items.filter(item => !(item.waiting = item.outs.length));
  let last = 1;
  for (const item of sorted) {
    const least = item.role === 'exit' ? 0 : 1;
    item.rise = item.outs.reduce((rise, {to}) => Math.max(rise, to.item.rise + 1), least);
    if (item.role !== 'entry') last = Math.max(last, item.rise);
    for (const {from} of item.ins) if (!--from.item.waiting) sorted.push(from.item);
  }
  const tensors = links => new Set(links.map(link => link.tensor)).size;
  for (const item of sorted.reverse()) {
    item.rank = item.role === 'entry' ? 0 : last + 1 - item.rise;
    if (item.role !== 'exit' && tensors(item.ins) > tensors(item.outs))
      item.rank = item.ins.reduce((rank, {from}) => Math.max(rank, from.item.rank + 1), 1);
  }
  level.layers = Array.from({length: last + 2}, () => []);
}

const lastEndOf = link => link.lane[link.span - 1] ?? link.from;

function join(from, to) {
  from.item.below.push({own: from, other: to});
  to.item.above.push({own: to, other: from});
}

// Gives each tensor a lane, which is a bend in each layer that it crosses. A link follows the first `span` of them.
function addBends(level) {
  const lanes = new Map();
  let budget = MOST_BENDS;
  for (const link of level.links) link.span = link.to.item.rank - link.from.item.rank - 1;
  for (const link of level.links.sort((a, b) => a.span - b.span)) {
    const lane = link.lane = once(once(lanes, link.from.item, () => new Map()), link.tensor, () => []);
    link.isLong = link.span - lane.length > budget;
    if (link.isLong) link.span = 0;
    for (; lane.length < link.span; budget--) {
      const from = lane.at(-1) ?? link.from;
      lane.push({item: Object.assign(addItem(level, 0, 0, 'bend'), {rank: from.item.rank + 1})});
      join(from, lane.at(-1));
    }
    if (!link.isLong) join(lastEndOf(link), link.to);
  }
  level.lanes = [...lanes.values()].flatMap(byTensor => [...byTensor.values()]);
}

// Depth first from the last items up, which draws a tree with no crossing.
function fillLayers(level) {
  const stack = level.items.filter(item => !item.below.length).sort((a, b) => a.rank - b.rank);
  while (stack.length) {
    const item = stack.pop();
    if (item.order !== undefined) continue;
    item.order = level.layers[item.rank].push(item) - 1;
    for (let i = item.above.length; i--;) stack.push(item.above[i].other.item);
  }
}

const orderOf = end => end.item.order + offsetOf(end) / (end.item.width + 1);
const renumber = layer => layer.forEach((item, i) => { item.order = i; });

// How often the links of `left` cross those of `right`, when it lies to the left.
function crossings(left, right) {
  let count = 0;
  for (const side of ['above', 'below'])
    for (const a of left[side]) for (const b of right[side]) count += orderOf(a.other) > orderOf(b.other);
  return count;
}

// Items with no neighbour on that side stay where they are.
function sortByNeighbours(layer, side) {
  const movable = layer.filter(item => item[side].length);
  for (const item of movable)
    item.key = item[side].reduce((sum, {other}) => sum + orderOf(other), 0) / item[side].length;
  movable.sort((a, b) => b.key - a.key || b.order - a.order);
  layer.forEach((item, i) => { if (item[side].length) layer[i] = movable.pop(); });
  renumber(layer);
}

function swapNeighbours(layer) {
  for (let i = 1; i < layer.length; i++) {
    for (let j = i; j > 0 && crossings(layer[j], layer[j - 1]) < crossings(layer[j - 1], layer[j]); j--)
      [layer[j], layer[j - 1]] = [layer[j - 1], layer[j]];
  }
  renumber(layer);
}

// Once the level around has been laid out, the entries follow the order in which its links arrive.
function orderLayers({layers}) {
  const isPinned = layers[0].some(port => port.arrival !== undefined);
  if (isPinned) renumber(layers[0].sort((a, b) => a.arrival - b.arrival));
  const free = layers.slice(isPinned ? 1 : 0).filter(layer => layer.length > 1);
  for (let sweep = 0; sweep < ORDER_SWEEPS; sweep++, free.reverse()) {
    for (const layer of free) sortByNeighbours(layer, sweep % 2 ? 'below' : 'above');
    for (const layer of free) swapNeighbours(layer);
  }
}

const distance = (left, right) => (left.width + right.width) / 2 + (left.width || right.width ? GAP : LINE_GAP);

// The places nearest to the items' wishes that keep their order and gaps: isotonic regression, by pooling violators.
function settle(layer, sides) {
  const pools = [];
  let start = 0;
  layer.forEach((item, i) => {
    const left = layer[i - 1];
    if (left) start += distance(left, item);
    item.start = start;
    const pool = {weight: 1e-3, sum: 1e-3 * (item.x - start), items: [item]};
    for (const side of sides) {
      for (const {own, other} of item[side]) {
        // Near neighbours pull hardest, which straightens lines where a plain mean would slant them all.
        const wish = xOf(other) - offsetOf(own);
        const weight = (item.width || other.item.width ? 1 : 3) / (sides.length > 1 ? Math.abs(wish - item.x) + 2 : 1);
        pool.weight += weight;
        pool.sum += weight * (wish - start);
      }
    }
    pools.push(pool);
    for (let a, b; (b = pools.at(-1)) && (a = pools.at(-2)) && a.sum / a.weight > b.sum / b.weight; pools.pop()) {
      a.weight += b.weight;
      a.sum += b.sum;
      for (const pooled of b.items) a.items.push(pooled);
    }
  });
  for (const pool of pools) for (const item of pool.items) item.x = pool.sum / pool.weight + item.start;
}

// The range in which a bend can move without crowding its neighbours.
function roomOf(bend) {
  const layer = bend.level.layers[bend.rank], left = layer[bend.order - 1], right = layer[bend.order + 1];
  return [left ? left.x + distance(left, bend) : -Infinity, right ? right.x - distance(bend, right) : Infinity];
}

// Lines up as long a run of a lane's bends as has room to, and then the next.
function straighten(lane) {
  for (let first = 0, end = 1; first < lane.length; first = end++) {
    let [least, most] = roomOf(lane[first].item);
    for (; end < lane.length; end++) {
      const [left, right] = roomOf(lane[end].item);
      if (left > most || right < least) break;
      [least, most] = [Math.max(least, left), Math.min(most, right)];
    }
    const x = clamp(lane[(first + end) >> 1].item.x, least, most);
    for (const {item} of lane.slice(first, end)) item.x = x;
  }
}

function placeAcross(level) {
  const layers = [...level.layers];
  for (const item of level.items) item.x = 0;
  for (let sweep = 0; sweep < PLACE_SWEEPS; sweep++, layers.reverse())
    for (const layer of layers) settle(layer, sweep < 2 ? [sweep ? 'below' : 'above'] : ['above', 'below']);
  for (const lane of [...level.lanes, ...level.lanes.toReversed()]) straighten(lane);
  const left = level.items.reduce((x, item) => Math.min(x, item.x - item.width / 2), Infinity);
  const width = level.items.reduce((x, item) => Math.max(x, item.x + item.width / 2 - left), 0);
  level.item.width = Math.max(width + 2 * PADDING, level.leastWidth);
  for (const item of level.items) item.x += (level.item.width - width) / 2 - left;
}

// Links that run far sideways get more room to do it in.
function placeDown(level) {
  let y = level.head;
  for (const layer of level.layers) {
    let reach = 0;
    for (const item of layer)
      for (const {own, other} of item.above) reach = Math.max(reach, Math.abs(xOf(own) - xOf(other)));
    if (layer !== level.layers[0]) y += LAYER_GAP + Math.min(reach / 8, 3 * LAYER_GAP);
    layer.top = y;
    layer.bottom = y += layer.reduce((height, item) => Math.max(height, item.height), 0);
    for (const item of layer) item.y = item.ins.length || item.inner ? layer.top : layer.bottom - item.height;
  }
  level.item.height = y;
}

// Spreads the links that end at a node along its top, in the order in which they arrive.
function spreadArrivals(level) {
  for (const item of level.items) {
    const arrival = link => xOf(lastEndOf(link));
    if (item.inner) for (const link of item.ins) link.to.port.arrival = arrival(link);
    if (item.role !== 'node') continue;
    const step = Math.min(14, item.topWidth / item.ins.length);
    [...item.ins].sort((a, b) => arrival(a) - arrival(b))
      .forEach((link, i) => { link.to.offset = (i - (item.ins.length - 1) / 2) * step; });
  }
}

// The link's corners in the whole picture. From each to the next it runs down, and sideways if it must.
function cornersOf({from, to, lane, span}) {
  const {layers, origin} = from.item.level;
  const corners = [[xOf(from), from.item.y + from.item.height], [xOf(from), layers[from.item.rank].bottom]];
  for (let i = 0; i < span; i++) {
    const {x, rank} = lane[i].item;
    if (x === corners.at(-1)[0]) corners.at(-1)[1] = layers[rank].bottom;
    else corners.push([x, layers[rank].top], [x, layers[rank].bottom]);
  }
  corners.push([xOf(to), layers[to.item.rank].top], [xOf(to), to.item.y]);
  return corners.map(([x, y]) => [x + origin.x, y + origin.y]);
}

const frameOf = ({level: {origin}, x, y, width, height}) =>
  ({x: origin.x + x - width / 2, y: origin.y + y, width, height});

// boxes: {box, width, head}, each after the one that holds it. nodes: {box, width, height, topWidth}.
// edges: {from, to, tensor, offset, note: {width, height}}. `box` and `note` may be missing.
// Gives a frame {x, y, width, height} for each box and node, and {corners, note, isLong} for each edge.
function layOut({boxes, nodes, edges}) {
  const newLevel = (depth, item, head, leastWidth) =>
    (item.inner = {depth, item, head, leastWidth, items: [], links: [], ports: new Map()});
  const top = newLevel(0, {}, 0, 0), levels = [];
  for (const box of boxes) {
    const outer = levels[box.box] ?? top;
    levels.push(newLevel(outer.depth + 1, addItem(outer, 0, 0, 'box'), box.head, box.width));
  }
  const items = nodes.map(node =>
    Object.assign(addItem(levels[node.box] ?? top, node.width, node.height, 'node'), {topWidth: node.topWidth}));
  const routes = edges.map((edge, i) => route(edge, i, items[edge.from], items[edge.to]));

  const innerFirst = [top, ...levels].reverse();
  for (const level of innerFirst) for (const step of [assignRanks, addBends, fillLayers]) step(level);
  // The second round knows where links arrive.
  for (let round = 0; round < 2; round++)
    for (const level of innerFirst)
      for (const step of [orderLayers, placeAcross, placeDown, spreadArrivals]) step(level);
  top.origin = {x: 0, y: 0};
  for (const level of levels) level.origin = frameOf(level.item);

  return {
    width: top.item.width,
    height: top.item.height,
    boxes: levels.map(level => level.origin),
    nodes: items.map(frameOf),
    edges: routes.map(({links, note}) =>
      ({corners: links.flatMap(cornersOf), note: note && frameOf(note), isLong: links.some(link => link.isLong)})),
  };
}
