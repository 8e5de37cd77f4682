<!-- One direction's bytes, from their owners through the link to the sites that they were for. -->
<script lang="ts">
  import { sankey, sankeyLinkHorizontal } from "d3-sankey";
  import type { Api } from "../lib/api";
  import { label, type By } from "../lib/owners";
  import { LAYERS } from "../lib/paint";
  import { volume } from "../lib/words";

  interface Props {
    link: string;
    direction: Api["Direction"];
    by: By;
    paint: (row: Api["ClaimRow"]) => string;
  }
  const { link, direction, by, paint }: Props = $props();
  let width = $state(0);

  interface Part {
    name: string;
    ink: string;
    bytes: number;
  }

  const parts = $derived.by(() => {
    const owners: Part[] = [];
    const sites: Part[] = [];
    const add = (list: Part[], name: string, ink: string, bytes: number): void => {
      const same = list.find((part) => part.name === name);
      if (same) same.bytes += bytes;
      else if (bytes > 0) list.push({ name, ink, bytes });
    };
    const isWan = direction.to_site !== null && direction.from_site !== null;
    const elsewhere = isWan ? "site not known" : direction.to;
    direction.claims.forEach((row, at) => {
      add(owners, at < LAYERS ? label(row, by) : "others", at < LAYERS ? paint(row) : "rest", row.bytes);
      const placed = Object.entries(row.to_sites ?? {});
      for (const [site, bytes] of placed) add(sites, site.toUpperCase(), "faint", bytes);
      const rest = row.bytes - placed.reduce((sum, [, bytes]) => sum + bytes, 0);
      add(sites, row.kind === "lost_in_transit" ? "lost" : elsewhere, "rest", rest);
    });
    if (direction.verdict === "gap") {
      add(owners, "unclaimed", "gap", direction.unclaimed_bytes ?? 0);
      add(sites, elsewhere, "rest", direction.unclaimed_bytes ?? 0);
    }
    return { owners, sites };
  });

  const height = $derived(Math.max(130, Math.max(parts.owners.length, parts.sites.length) * 44));
  /** Where there is room, names stand beside the flows and not on them. */
  const [before, after] = $derived(width > 800 ? [width * 0.36, 190] : [0, 0]);
  const graph = $derived.by(() => {
    const { owners, sites } = parts;
    const middle = owners.length;
    const nodes = [...owners, { name: link, ink: "ink", bytes: 0 }, ...sites].map((part) => ({ ...part }));
    const links = [
      ...owners.map(({ bytes, ink }, at) => ({ source: at, target: middle, value: bytes, ink })),
      ...sites.map(({ bytes }, at) => ({ source: middle, target: middle + 1 + at, value: bytes, ink: "rest" })),
    ];
    const layout = sankey<Part, { ink: string }>().nodeWidth(10).nodePadding(16).nodeSort(null);
    return middle && width
      ? layout.extent([
          [before, 24],
          [width - after, height - 8],
        ])({ nodes, links })
      : undefined;
  });
  const room = $derived(before ? before / 7 - 10 : width / 20);
  const cut = (name: string): string => (name.length > room ? `${name.slice(0, room - 1)}…` : name);
</script>

<div bind:clientWidth={width}>
  {#if graph}
    <svg
      {width}
      {height}
      role="img"
      aria-label="From owners through {link} to {parts.sites
        .map((site) => `${site.name}, ${volume(site.bytes)}`)
        .join('; ')}"
    >
      {#each graph.links as flow, at (at)}
        <path
          d={sankeyLinkHorizontal()(flow)}
          fill="none"
          stroke="var(--{flow.ink})"
          stroke-opacity={flow.ink === "gap" ? 0.3 : 0.55}
          stroke-width={Math.max(flow.width ?? 0, 1)}
        />
      {/each}
      {#each graph.nodes as { name, ink, bytes, depth, x0 = 0, y0 = 0, y1 = 0 }, at (at)}
        <rect x={x0} y={y0} width="10" height={Math.max(y1 - y0, 1)} fill="var(--{ink})" />
        {#if depth === 1}
          <text x={x0 + 5} y={y0 - 8} text-anchor="middle" font-weight="700">{name}</text>
        {:else}
          <text
            x={Boolean(depth) === Boolean(before) ? x0 + 16 : x0 - 6}
            y={(y0 + y1) / 2}
            text-anchor={Boolean(depth) === Boolean(before) ? "start" : "end"}
            dominant-baseline="central"
          >
            {cut(name)} · {volume(bytes)}
          </text>
        {/if}
      {/each}
    </svg>
  {/if}
</div>

<style>
  div {
    overflow: hidden;
  }
</style>
