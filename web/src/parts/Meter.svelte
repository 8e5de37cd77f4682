<!-- A share as a figure and a bar. -->
<script lang="ts">
  import { percent } from "../lib/words";

  const { share }: { share: number | null | undefined } = $props();
</script>

<span class="whole">
  {percent(share)}
  <span class={["track", { hatched: share == null }]} title={share == null ? "not measured" : undefined}>
    {#if share != null}<span style:width="{Math.min(Math.max(share, 0), 1) * 100}%"></span>{/if}
  </span>
</span>

<style>
  .track {
    display: inline-block;
    width: 48px;
    height: 9px;
    margin-left: 4px;
    border-radius: 2px;
    overflow: hidden;
  }
  .track:not(.hatched) {
    background: var(--rule);
  }
  .track span {
    display: block;
    height: 100%;
    background: var(--link);
  }
</style>
