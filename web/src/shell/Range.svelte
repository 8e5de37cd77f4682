<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { offered } from "../lib/ranges";
  import { isMonth, lengthOf, monthName, months, spanText } from "../lib/time";
  import { duration } from "../lib/words";
  import { firstPages } from "../parts/Pager.svelte";
  import SpanForm from "../parts/SpanForm.svelte";

  let open = $state(false);
  let box = $state<HTMLElement>();

  const shown = $derived.by(() => {
    const span = place.range && place.parse(place.range);
    if (!place.range || !span) return "Latest";
    if (isMonth(place.range)) return monthName(place.range);
    if (lengthOf(place.range)) return `Last ${duration(lengthOf(place.range))}`;
    return `${place.stamp(span.start).slice(5, 16)} for ${duration(span.end - span.start)}`;
  });
  const zones = $derived([...new Set([place.zone, "UTC", ...(open ? Intl.supportedValuesOf("timeZone") : [])])]);

  function choose(range: string | undefined): void {
    place.change({ range, span: undefined, ...firstPages() });
    open = false;
  }
</script>

<svelte:window
  onkeydown={(event) => event.key === "Escape" && (open = false)}
  onpointerdown={(event) => event.target instanceof Node && !box?.contains(event.target) && (open = false)}
/>

<details bind:open bind:this={box}>
  <summary class="button"><span class="unseen">Time range:</span> {shown} · {place.zone.split("/").at(-1)} ▾</summary>
  {#if open}
    <div class="card">
      <p class="row">
        <button onclick={() => choose(undefined)}>Latest</button>
        {#each offered(place.ranges) as length (length)}
          <button onclick={() => choose(length)}>{length}</button>
        {/each}
      </p>
      {#if place.ranges.months}
        {const listed = $derived(months(place.now(), place.zone))}
        <p>
          <label>
            Month
            <select
              value={listed.find((month) => month === place.range) ?? ""}
              onchange={(event) => choose(event.currentTarget.value)}
            >
              <option value="" disabled>choose one</option>
              {#each listed as month (month)}<option value={month}>{monthName(month)}</option>{/each}
            </select>
          </label>
        </p>
      {/if}
      <SpanForm span={place.span("1h")} verb="Show" choose={(span) => choose(spanText(span))} />
      <p>
        <label>
          Zone
          <select value={place.zone} onchange={(event) => place.change({ zone: event.currentTarget.value })}>
            {#each zones as zone (zone)}<option>{zone}</option>{/each}
          </select>
        </label>
      </p>
    </div>
  {/if}
</details>

<style>
  details {
    position: relative;
  }
  summary {
    list-style: none;
  }
  .card {
    position: absolute;
    right: 0;
    z-index: 20;
    width: 340px;
    margin: 4px 0;
    box-shadow: 0 6px 24px #0004;
  }
  @media (max-width: 600px) {
    details {
      position: static;
    }
    .card {
      left: 10px;
      right: 10px;
      width: auto;
    }
  }
</style>
