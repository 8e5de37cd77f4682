<script lang="ts">
  import Drawing from "../fabric/Drawing.svelte";
  import { answer, api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { listSpan } from "../lib/commands";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { asQuery, spanOf } from "../lib/time";
  import { command, count } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import LinkTable from "../parts/LinkTable.svelte";
  import Title from "../parts/Title.svelte";

  const { name }: { name?: string } = $props();
  const ROWS = 20;
  const sites = $derived(shell.overview?.sites ?? []);
  const site = $derived(name ?? sites[0]);

  const fabric = new Asked((signal) => {
    if (!site) return undefined;
    const query = { site, ...(place.range ? asQuery(place.span("")) : {}) };
    return answer(api.GET("/api/v1/fabric", { params: { query }, signal }));
  }, place.isLive);
</script>

<Title
  title={site ? `The fabric of ${site}` : "Fabric"}
  command={fabric.value &&
    command("links", listSpan(fabric.value), `--site=${fabric.value.site}`, "--kind=switch", `--rows=${ROWS}`)}
/>
<section class="card">
  <div class="row" role="group" aria-label="Site">
    {#each sites as other (other)}
      <a class="button" href={place.to("fabric", other)} aria-current={other === site}>{other}</a>
    {:else}
      <p>No site is configured. Add a <code>[[site]]</code> and its switches, and LLDP tells the rest.</p>
    {/each}
  </div>
  <Answer asked={fabric} what="the fabric" section="fabric">
    {#snippet children(got)}
      {#if got.switches.length}
        <p class="faint">{place.during(spanOf(got))}</p>
        <Drawing fabric={got} />
        {#if !got.cables.some((cable) => cable.to)}
          <p>No cable between two of its switches is known. Turn on LLDP there, or add a <code>[[link]]</code>.</p>
        {/if}
        {#if got.books.length}<LinkTable links={got.books.slice(0, ROWS)} />{/if}
        {#if got.books.length > ROWS}
          <p>
            <a href={place.to("links", undefined, { site: got.site })}>
              And {count(got.books.length - ROWS, "more link")}
            </a>
          </p>
        {/if}
      {:else}
        <p>No switch is configured at this site.</p>
      {/if}
    {/snippet}
  </Answer>
</section>
