<!-- A report's findings: those to act on, and then the resolved. -->
<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { number, plain } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import { extent, hasData, isOpen, standing, type Report } from "./words";

  const { report }: { report: Report } = $props();
  /** The most under one heading. */
  const LISTED = 100;
  const open = $derived(report.exceptions.filter(isOpen));
  const resolved = $derived(report.exceptions.filter((one) => !isOpen(one)));
  const lists = $derived([
    { title: "To act on", all: open },
    { title: "Resolved", all: resolved.filter((one) => one.episodes) },
    { title: "Resolved, and last seen before this span", all: resolved.filter((one) => !one.episodes) },
  ]);
</script>

{#if !hasData(report)}
  <p class="notice">No switch or agent has data for this span, so it is not known whether anything went wrong.</p>
{/if}
{#each lists.filter(({ all }) => all.length) as { title, all } (title)}
  <section class="card" aria-label={title}>
    <h2>{title}</h2>
    <ul class="bare">
      {#each all.slice(0, LISTED) as one (one.finding)}
        <li>
          <Badge state={isOpen(one) ? one.severity : "resolved"} />
          <a href={place.to("findings", one.finding)}>{plain(one.summary)}</a>
          <div class="faint">{standing(one, report)} {extent(one, report)}</div>
        </li>
      {/each}
    </ul>
    {#if all.length > LISTED}<p>And {number(all.length - LISTED)} more, in the JSON.</p>{/if}
  </section>
{/each}

<style>
  li + li {
    margin-top: 8px;
  }
</style>
