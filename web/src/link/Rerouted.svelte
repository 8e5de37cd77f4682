<!-- Traffic that came onto a link from another path, or left it for one. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place, type Changes } from "../lib/place.svelte";
  import { spanOf } from "../lib/time";
  import { duration, someOf, volume } from "../lib/words";
  import Table from "../parts/Table.svelte";
  import Squeezed from "./Squeezed.svelte";

  const { all, then }: { all: Api["Rerouted"][]; then: Changes } = $props();
  const length = ({ during }: Api["Rerouted"]): number =>
    during.map(spanOf).reduce((sum, { start, end }) => sum + end - start, 0);
</script>

{#snippet path(links: string[], down: string | null)}
  {#each links as link, at (link)}
    {at ? " then " : ""}<a href={place.to("links", link, then)}>{link}</a>{link === down ? " (down)" : ""}
  {/each}
{/snippet}

{#if all.length}
  <h3>Rerouted</h3>
  <Table label="Rerouted" headings={["Traffic", "Usual path", "Path taken", ">Volume", ">For"]}>
    {#each all as one, at (at)}
      <tr>
        <td>{one.from_site.toUpperCase()} → {one.to_site.toUpperCase()}</td>
        <td>{@render path(one.usual, one.down)}</td>
        <td>{@render path(one.taken, null)}</td>
        <td class="number">{volume(one.bytes)}</td>
        <td class="number">{duration(length(one))}</td>
      </tr>
    {/each}
  </Table>
  {#each all as one, at (at)}
    <Squeezed title="Squeezed on {someOf(one.overloaded)}" rows={one.squeezed} {then} />
  {/each}
{/if}
