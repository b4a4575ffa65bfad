// A replay's blocks at one moment. The terms, and the figures, are those of engine/heap.py.

import { indexes, those } from "viewer/explorer/ranking.js";

export class Heap {
  /** `liveRows` are the program's at that moment. An address range and its pages are one block. */
  constructor(replay, moment, liveRows) {
    const { block, slack, blocks } = replay.placements;
    const { first, last } = replay.lives;
    const [sizes, { nbytes, range }] = [replay.program.nbytes, blocks];
    Object.assign(this, { replay, rows: those(liveRows, (row) => block[row] >= 0) });
    const parts = indexes(first.length, (each) => first[each] <= moment && moment < last[each]);
    this.pages = those(parts, (each) => range[each] >= 0);

    // For each block: what it holds of the device, and what its tenants asked for and were granted.
    [this.held, this.asked, this.granted] = [0, 1, 2].map(() => new Float64Array(first.length));
    this.tenants = new Int32Array(first.length);
    this.largest = new Int32Array(first.length);
    for (const part of parts) this.held[range[part] < 0 ? part : range[part]] += nbytes[part];
    for (const row of this.rows) {
      const own = block[row];
      if (!this.tenants[own]++ || sizes[row] > sizes[this.largest[own]]) this.largest[own] = row;
      this.asked[own] += sizes[row];
      this.granted[own] += sizes[row] + slack[row];
    }
    this.blocks = those(parts, (each) => this.held[each] > 0);
  }

  unused(block) {
    return this.held[block] - this.asked[block];
  }

  /** What the reserved bytes are doing. Pages with no tenant are cached, like idle blocks. */
  split() {
    const parts = { live: 0, internal: 0, external: 0, cached: this.#idlePageBytes() };
    parts.external -= parts.cached;
    for (const block of this.blocks) {
      parts.live += this.asked[block];
      parts.internal += this.granted[block] - this.asked[block];
      const paged = this.replay.placements.blocks.nbytes[block] === 0;
      parts[this.tenants[block] || paged ? "external" : "cached"] +=
        this.held[block] - this.granted[block];
    }
    return parts;
  }

  #idlePageBytes() {
    const { block, offset, blocks } = this.replay.placements;
    const ranges = new Map();
    for (const page of this.pages) {
      const [owner, bytes] = [blocks.range[page], blocks.nbytes[page]];
      if (!ranges.has(owner)) ranges.set(owner, { bytes, idle: new Set() });
      ranges.get(owner).idle.add(blocks.start[page] / bytes);
    }
    for (const row of ranges.size ? this.rows : []) {
      const own = ranges.get(block[row]);
      if (!own) continue;
      const end = offset[row] + this.grantOf(row);
      for (let n = Math.floor(offset[row] / own.bytes); n * own.bytes < end; n++)
        own.idle.delete(n);
    }
    return [...ranges.values()].reduce((sum, { bytes, idle }) => sum + bytes * idle.size, 0);
  }

  grantOf(row) {
    return this.replay.program.nbytes[row] + this.replay.placements.slack[row];
  }

  /** The `[start, end]` of each stretch of a block that the device backs. */
  extents(block) {
    const { nbytes, range, start } = this.replay.placements.blocks;
    if (nbytes[block]) return [[0, nbytes[block]]];
    const own = those(this.pages, (page) => range[page] === block);
    return Array.from(own, (page) => [start[page], start[page] + nbytes[page]]);
  }

  /** The bytes that each site's allocations keep from use, as a block's largest tenant. */
  pinnedBySite() {
    const { site, siteCount } = this.replay.program;
    const [bytes, { nbytes }] = [new Float64Array(siteCount), this.replay.placements.blocks];
    for (const block of this.blocks) {
      if (this.tenants[block] && nbytes[block] && this.unused(block) > 0) {
        bytes[site[this.largest[block]]] += this.unused(block);
      }
    }
    return bytes;
  }

  /** The longest run of held bytes that no placement occupies. */
  longestHole() {
    const { block, offset, blocks } = this.replay.placements;
    // Blocks are laid end to end, a byte apart, so that one sweep serves them all.
    const base = new Float64Array(this.held.length).fill(-1);
    const [opens, closes] = [[], []];
    let [longest, top] = [0, 0];
    for (const each of this.blocks) {
      if (!this.tenants[each] && blocks.nbytes[each]) longest = Math.max(longest, this.held[each]);
      else if (this.tenants[each] !== 1 || this.granted[each] < this.held[each]) {
        base[each] = top;
        for (const [start, end] of this.extents(each)) {
          opens.push(base[each] + start);
          closes.push(base[each] + end);
          top = Math.max(top, base[each] + end + 1);
        }
      }
    }
    for (const row of this.rows) {
      if (base[block[row]] < 0) continue;
      closes.push(base[block[row]] + offset[row]);
      opens.push(base[block[row]] + offset[row] + this.grantOf(row));
    }
    return Math.max(
      longest,
      longestOpen(new Float64Array(opens).sort(), new Float64Array(closes).sort()),
    );
  }
}

/** The longest stretch over which more has opened than closed. Both are sorted, and as many. */
function longestOpen(opens, closes) {
  let [longest, since, until] = [0, 0, -1];
  for (let n = 0; n < opens.length; n++) {
    if (opens[n] >= closes[n]) continue;
    if (opens[n] > until) since = opens[n];
    until = closes[n];
    longest = Math.max(longest, until - since);
  }
  return longest;
}
