<script lang="ts">
  import { answer, api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { about } from "../lib/commands";
  import { place } from "../lib/place.svelte";
  import { BY_MONTH } from "../lib/ranges";
  import { shell } from "../lib/shell.svelte";
  import { asQuery, months, spanOf, spanText, type Span } from "../lib/time";
  import { arrow, command, percent, rate, share, volume } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Filter from "../parts/Filter.svelte";
  import Opening from "../parts/Opening.svelte";
  import Title from "../parts/Title.svelte";
  import Growth from "../usage/Growth.svelte";
  import { GROUPINGS, money } from "../usage/rows";
  import Rows from "../usage/Rows.svelte";

  const ROWS = 20;
  const MORE_ROWS = 500;
  place.offer(() => BY_MONTH);

  const by = $derived(GROUPINGS.find((known) => known === place.query.by) ?? "user");
  const link = $derived(place.query.link || undefined);
  const rows = $derived(place.query.more || by === "team" ? MORE_ROWS : ROWS);
  const range = (): Span => place.span(months(place.now(), place.zone)[0] ?? "30d");

  const usage = new Asked((signal) => {
    const span = range();
    const query = { ...asQuery(span), link, by, rows, zone: place.zone, words: place.zone };
    return about(span, answer(api.GET("/api/v1/usage", { params: { query }, signal })));
  }, place.isLive);
  // It moves once a day, so it is not refreshed.
  const growth = new Asked((signal) => {
    const query = { end: asQuery(range()).end, link, by, zone: place.zone, words: place.zone };
    return answer(api.GET("/api/v1/growth", { params: { query }, signal }));
  });

  const options = $derived([`--by=${by}`, link && `--link=${link}`]);
  const sheet = $derived.by(() => {
    if (!usage.value) return undefined;
    const query = new URLSearchParams({ ...asQuery(usage.value.asked), by, zone: place.zone, ...(link && { link }) });
    return `/api/v1/usage.csv?${query.toString()}`;
  });
</script>

<Title
  title="Usage"
  command={[
    usage.value && command("usage", spanText(usage.value.asked), ...options, `--rows=${rows}`),
    growth.value && command("growth", `${growth.value.start}..${growth.value.end}`, ...options),
  ]}
  span={usage.value?.asked}
  text={[usage.value?.words?.text, growth.value?.words?.text].filter(Boolean).join("\n")}
/>

<div class="row spread controls">
  <div class="row" role="group" aria-label="Group by">
    <span class="faint">Group by</span>
    {#each GROUPINGS as grouping (grouping)}
      {#if grouping !== "team" || shell.overview?.has_teams}
        <a class="button" href={place.with({ by: grouping })} aria-current={grouping === by}>{grouping}</a>
      {/if}
    {/each}
  </div>
  <div class="row">
    <Filter label="Link" key="link" choices={shell.overview?.wan.map((one) => one.link) ?? []} />
    {#if sheet}<a class="button" href={sheet} download>CSV of every row</a>{/if}
  </div>
</div>

<Answer asked={usage} what="the usage">
  {#snippet children(got)}
    <Opening words={got.words} />
    <p class="faint">{place.during(spanOf(got))}</p>
    {#if got.links.length > 1}
      <section class="card">
        <h2>All links between sites</h2>
        <Rows label="All links" totals={got} by={got.by} currency={got.currency} />
      </section>
    {/if}
    {#each got.links as one (one.link)}
      <section class="card">
        <h2>
          <a href={place.to("links", one.link)}>{one.link}</a>
          <span class="faint">
            {[
              one.circuits.length && `circuit ${one.circuits.join(", ")}`,
              one.monthly_cost != null && `${money(one.monthly_cost)} ${got.currency ?? ""} a month`,
            ]
              .filter(Boolean)
              .join(" · ")}
          </span>
        </h2>
        {#each one.directions as way (way.from)}
          <p class="way">
            <strong>{arrow(way.way)}</strong>
            {#if way.measured_bytes == null}
              was not measured
            {:else}
              {volume(way.measured_bytes)}{way.p95_bps == null ? "" : `, 95th percentile ${rate(way.p95_bps)}`}
              {#if way.p95_bps != null && way.capacity_bps}
                ({percent(share(way.p95_bps, way.capacity_bps))} of {rate(way.capacity_bps)})
              {/if}
              <Badge state={way.verdict} />
              {#if way.verdict === "unknown"}<span class="faint">{way.reason}</span>{/if}
            {/if}
          </p>
        {/each}
        <Rows label={one.link} totals={one} by={got.by} currency={got.currency} />
      </section>
    {/each}
    {#if got.more_rows && rows < MORE_ROWS}
      <p><a class="button" href={place.with({ more: "yes" })}>Show more rows</a></p>
    {/if}
    <p class="faint">{got.words?.next.join(" ")}</p>
  {/snippet}
</Answer>

{#if !usage.error || usage.value}
  <section class="card">
    <h2>Growth</h2>
    <Answer asked={growth} what="the growth">
      {#snippet children(got)}
        {#if got.directions.length}<Growth growth={got} />{:else}<Opening words={got.words} />{/if}
      {/snippet}
    </Answer>
  </section>
{/if}

<style>
  .controls {
    margin: 8px 0 12px;
  }
  h2 span {
    margin-left: 6px;
    font-weight: 400;
  }
  .way {
    margin: 2px 0;
  }
  .way:last-of-type {
    margin-bottom: 8px;
  }
</style>
