<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { label } from "../lib/owners";
  import { layerColour } from "../lib/paint";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { around, asQuery, spanOf, spanText, type Span } from "../lib/time";
  import { command, count, someOf, spaced } from "../lib/words";
  import { claimsSheet, inOrder, wayOf } from "../link/books";
  import Chart from "../link/Chart.svelte";
  import Direction from "../link/Direction.svelte";
  import Sankey from "../link/Sankey.svelte";
  import Answer from "../parts/Answer.svelte";
  import Lines from "../parts/Lines.svelte";
  import Opening from "../parts/Opening.svelte";
  import SpanForm from "../parts/SpanForm.svelte";
  import Title from "../parts/Title.svelte";

  const { name }: { name: string } = $props();
  const GROUPINGS = ["user", "program", "job", "team", "host", "service", "port"] as const;

  const by = $derived(GROUPINGS.find((known) => known === place.query.by));
  const choice = $derived(place.query.span);
  const ports = $derived(place.query.ports);
  const chosen = $derived(choice ? place.parse(choice) : undefined);
  // A server with short windows is a lab's, where an hour would be mostly empty.
  const usual = $derived((shell.overview?.window_seconds ?? 10) < 5 ? "5m" : "1h");
  const range = (): Span => (!place.range && chosen ? around(chosen) : place.span(usual));

  const timeline = new Asked((signal) => {
    const query = { link: name, ...asQuery(range()), by, ports };
    return answer(api.GET("/api/v1/timeline", { params: { query }, signal }));
  }, place.isLive);
  const books = new Asked(
    (signal) => {
      const query = { link: name, ...asQuery(chosen ?? range()), by, rows: 12, words: place.zone };
      return answer(api.GET("/api/v1/explain", { params: { query }, signal }));
    },
    () => (chosen ? chosen.end > place.now() - 180 : place.isLive()),
  );
  const findings = new Asked((signal) => {
    const query = { link: name, ...asQuery(range()) };
    return answer(api.GET("/api/v1/findings", { params: { query }, signal }));
  }, place.isLive);

  const peak = (chart: Api["Chart"]): number =>
    Math.max(0, ...chart.measured_bps.map((value, at) => value ?? chart.claimed_bps[at] ?? 0));
  const choose = (span: Span): void =>
    place.change({ range: place.range ?? (chosen ? spanText(range()) : usual), span: spanText(span) });

  /** A row has the colour of its layer in that direction's chart. */
  const painter = (direction: Api["Direction"]) => (row: Api["ClaimRow"]) => {
    const layers = timeline.value?.ways.find((chart) => chart.from === direction.from)?.owners ?? [];
    return layerColour(
      layers.findIndex((layer) => label(layer.row, by) === label(row, by)),
      row.kind,
    );
  };

  const laid = $derived(ports?.split(",") ?? []);
  function lay(port: string): void {
    const others = laid.filter((other) => other !== port);
    place.change({ ports: (others.length < laid.length ? others : [...others, port].slice(-4)).join(",") }, true);
  }
</script>

{#snippet control({ port }: Api["Suspect"])}
  <label class="whole">
    <input type="checkbox" checked={laid.includes(port)} onchange={() => lay(port)} /> Lay over the gap
  </label>
{/snippet}

<Title
  title={name}
  command={books.value && command("explain", name, spanText(chosen ?? spanOf(books.value)), by && `--by=${by}`)}
  text={books.value?.words?.text}
  sheet={books.value && (() => (books.value ? claimsSheet(books.value) : []))}
/>

<div class="opening">
  <Answer asked={books} what="the link's books" section="links">
    {#snippet children(got)}
      <Opening words={got.words} about={got.link} />
      <p class="faint">
        {place.during(spanOf(got))}{got.circuits.length ? ` · circuit ${got.circuits.join(" and ")}` : ""}
        {got.from_rollups ? " · from five-minute sums" : ""}
        {#if got.provisional}
          · <strong>Provisional:</strong>
          {got.late_agents.length
            ? `reports are missing from ${count(got.late_agents.length, "agent")}: ${someOf(got.late_agents)}`
            : "the latest reports are not all summed up yet"}
        {/if}
      </p>
    {/snippet}
  </Answer>
</div>

{#if !timeline.error || timeline.value || timeline.error.status !== books.error?.status}
  <section class="card">
    <div class="row spread controls">
      <div class="row" role="group" aria-label="Group by">
        <span class="faint">Group by</span>
        {#each [undefined, ...GROUPINGS] as grouping (grouping)}
          {#if grouping !== "team" || shell.overview?.has_teams}
            <a class="button" href={place.with({ by: grouping })} aria-current={grouping === by}>
              {grouping ?? "owner"}
            </a>
          {/if}
        {/each}
      </div>
      <div class="row">
        {#if chosen}
          <a class="button" href={place.with({ range: spanText(chosen), span: undefined })}>Zoom in</a>
          <a class="button" href={place.with({ span: undefined })}>Explain the whole range</a>
        {:else}
          <span class="faint">Drag across a chart to explain that span.</span>
        {/if}
      </div>
    </div>
    <Answer asked={timeline} what="the chart">
      {#snippet children(got)}
        {const charts = $derived(got.ways.toSorted((a, b) => peak(b) - peak(a)))}
        {#each charts as chart, at (chart.from)}
          <Chart
            timeline={got}
            {chart}
            {by}
            {chosen}
            {choose}
            height={at && peak(chart) * 3 < Math.max(...charts.map(peak)) ? 120 : 250}
          />
        {/each}
        {#each got.changes.slice(0, 5) as change, at (at)}
          <p class="faint">◆ {place.stamp(change.at)}: {change.what}</p>
        {/each}
      {/snippet}
    </Answer>
    <div class="row">
      {#each findings.value?.findings
        .filter((one) => spanOf(one).end > range().start)
        .slice(0, 8) ?? [] as finding (finding.id)}
        <span class="whole">
          <button onclick={() => choose(spanOf(finding))}>
            Explain {place.stamp(finding.start).slice(5, 16)}, {spaced(finding.kind)}
          </button>
          <a href={place.to("findings", finding.id)}>{finding.id}</a>
        </span>
      {/each}
      <details>
        <summary class="faint">Type a span</summary>
        <SpanForm span={chosen ?? range()} verb="Explain" {choose} />
      </details>
    </div>
  </section>
{/if}

{#if books.value}
  {const got = $derived(books.value)}
  {#each inOrder(got.directions) as direction, at (direction.from)}
    <section class="card" aria-busy={books.loading}>
      <h2>Who used {wayOf(direction)}</h2>
      <Direction {direction} {by} paint={painter(direction)} {control} />
      {#if at === 0}<Lines title="Next" lines={got.words?.next ?? []} />{/if}
      {#if direction.claims.length}
        <h3>From owner to far end</h3>
        <Sankey link={got.link} {direction} {by} paint={painter(direction)} />
      {/if}
    </section>
  {/each}
{/if}

<style>
  .opening {
    min-height: 88px;
  }
  .controls {
    margin-bottom: 12px;
  }
</style>
