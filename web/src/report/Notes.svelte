<!-- A report's closing lines. -->
<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { spanOf, spanText } from "../lib/time";
  import { arrow, plain, someOf, spaced } from "../lib/words";
  import { blindSpots, books, cause, hostsChecked, minute, outages, pages, type Report } from "./words";

  const { report }: { report: Report } = $props();
  const miscabled = $derived(someOf(report.disagreements.map(({ port }) => port)));
</script>

{#snippet lines(all: string[])}
  {#each all as line, at (at)}<div>{plain(arrow(line))}</div>{/each}
{/snippet}
{#snippet note(label: string, all: string[])}
  {#if all.length}
    <dt>{label}</dt>
    <dd>{@render lines(all)}</dd>
  {/if}
{/snippet}

<section class="card">
  <h2>Hosts, books and blind spots</h2>
  <dl>
    {@render note("Down", outages(report))}
    <dt>Hosts</dt>
    <dd>
      {#each report.host_causes as one (one.cause)}
        {const href = $derived(place.to("hosts", undefined, { range: spanText(spanOf(report)), cause: one.cause }))}
        <div><a {href}>{spaced(one.cause)}</a>: {plain(cause(one))}</div>
      {/each}
      {@render lines(hostsChecked(report))}
    </dd>
    {@render note("Books", books(report))}
    {@render note("Blind", blindSpots(report))}
    {@render note(
      "Changes",
      report.changes.map(({ at, what }) => `${minute(at)} ${what}`),
    )}
    {@render note("Cabling", miscabled ? [`not as configured: ${miscabled}`] : [])}
    {@render note("Pages", pages(report))}
    {@render note("Restated", report.revision ? [report.restated.join(", ") || "nothing"] : [])}
  </dl>
</section>
