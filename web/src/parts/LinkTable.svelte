<!-- Links a row each, by the direction that ranks higher. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { arrow, duration, percent, rate } from "../lib/words";
  import Badge from "./Badge.svelte";
  import Meter from "./Meter.svelte";
  import Table from "./Table.svelte";

  const { links, sorts, sorted }: { links: Api["LinkGlance"][]; sorts?: Record<string, string>; sorted?: string } =
    $props();
</script>

<Table
  label="Links"
  headings={["Link", "Direction", "State", ">Rate", ">Load", ">Full", ">Loss", ">Gap", ">Named"]}
  {sorts}
  {sorted}
>
  {#each links as link (link.link)}
    {const way = $derived(link.ways[0])}
    {#if way}
      <tr>
        <td class="whole"><a href={place.to("links", link.link)}>{link.link}</a></td>
        <td class="whole">{arrow(way.way)}</td>
        <td class="whole" title={way.reason}>
          <Badge state={way.condition} />
          {#if way.verdict !== way.condition}<Badge state={way.verdict} />{/if}
          {#if link.ways.some((one) => one.rerouted)}<Badge state="rerouted" />{/if}
        </td>
        <td class="number">{rate(way.measured_bps)}</td>
        <td class="number"><Meter share={way.load} /></td>
        <td class="number">{duration(way.full_seconds)}</td>
        <td class="number">{percent(way.loss)}</td>
        <td class="number">{way.gap_bps === 0 ? "none" : rate(way.gap_bps)}</td>
        <td class="number">{percent(way.named_share)}</td>
      </tr>
    {/if}
  {/each}
</Table>
