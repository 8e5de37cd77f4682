<!-- A small chart of equal steps. One that is not known is hatched. -->
<script lang="ts">
  import { runs } from "../lib/paint";

  interface Props {
    values: (number | null)[];
    /** The part of each value that is a gap. */
    gaps?: number[];
    most: number;
    label: string;
    height?: number;
  }
  const { values, gaps = [], most, label, height = 24 }: Props = $props();
  const level = (value: number): number => Math.min(value / (most || 1), 1);
  const bar = (at: number, from: number, to: number): string => `M${at} ${1 - level(from)}h1V${1 - level(to)}h-1z`;
  const all = $derived(values.map((value, at) => (value ? bar(at, 0, value) : "")).join(""));
  const unclaimed = $derived(
    gaps.map((gap, at) => (gap ? bar(at, (values[at] ?? 0) - gap, values[at] ?? 0) : "")).join(""),
  );
</script>

<div role="img" aria-label={label} style:height="{height}px">
  <svg viewBox="0 0 {values.length || 1} 1" preserveAspectRatio="none" shape-rendering="crispEdges">
    <path d={all} fill="var(--layer-0)" />
    <path d={unclaimed} fill="var(--gap)" />
  </svg>
  {#each runs(values, (value) => value === null) as [from, to] (from)}
    <span
      class="hatched"
      style:left="{(from / values.length) * 100}%"
      style:width="{((to - from) / values.length) * 100}%"
    ></span>
  {/each}
</div>

<style>
  div {
    position: relative;
    min-width: 180px;
    border-bottom: 1px solid var(--missing);
  }
  svg,
  span {
    position: absolute;
    top: 0;
    height: 100%;
  }
  svg {
    width: 100%;
  }
</style>
