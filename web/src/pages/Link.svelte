<script lang="ts">
  import { untrack } from "svelte";
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { about, booksSpan } from "../lib/commands";
  import { label } from "../lib/owners";
  import { layerColour } from "../lib/paint";
  import { place } from "../lib/place.svelte";
  import { IN_SAMPLES, KEPT, lastOf, upTo } from "../lib/ranges";
  import { shell } from "../lib/shell.svelte";
  import { around, asQuery, DAY, holds, lengthOf, spanOf, spanText, type Span } from "../lib/time";
  import { command, count, duration, someOf, spaced } from "../lib/words";
  import { claimsSheet, inOrder, wayOf } from "../link/books";
  import Chart from "../link/Chart.svelte";
  import Device from "../link/Device.svelte";
  import Diff from "../link/Diff.svelte";
  import Direction from "../link/Direction.svelte";
  import Sankey from "../link/Sankey.svelte";
  import Answer from "../parts/Answer.svelte";
  import Lines from "../parts/Lines.svelte";
  import Opening from "../parts/Opening.svelte";
  import SpanForm from "../parts/SpanForm.svelte";
  import Title from "../parts/Title.svelte";

  const { name }: { name: string } = $props();
  const GROUPINGS = ["user", "program", "job", "team", "host", "service", "port"] as const;
  const ROWS = 12;
  const LONGEST_CHART = 62 * DAY;

  const by = $derived(GROUPINGS.find((known) => known === place.query.by));
  const choice = $derived(place.query.span);
  const ports = $derived(place.query.ports);
  const chosen = $derived(choice ? place.parse(choice) : undefined);
  // A server with short windows is a lab's, where an hour would be mostly empty.
  const usual = $derived((shell.overview?.window_seconds ?? 10) < 5 ? "5m" : "1h");

  // Only links between sites and uplinks are kept for longer than a day's samples. Any answer says which this is.
  const mayBeOther = $derived(shell.overview?.wan.every(({ link }) => link !== name));
  const glance = new Asked((signal) => {
    if (!mayBeOther) return undefined;
    const query = { link: name, ...asQuery(untrack(() => lastOf(place.span(usual), 60))), rows: 0 };
    return answer(api.GET("/api/v1/explain", { params: { query }, signal }));
  });
  const longest = $derived(
    glance.value && glance.value.kind !== "wan" && !glance.value.uplinks_of.length ? IN_SAMPLES : KEPT,
  );
  place.offer(() => upTo(longest));
  const isWaiting = $derived.by(() => {
    const span = place.range ? place.parse(place.range) : chosen && around(chosen);
    const isKnown = mayBeOther === false || Boolean(glance.value ?? glance.error);
    return !isKnown && span !== undefined && span.end - span.start > IN_SAMPLES;
  });
  /** While the link's kind is not known, a long range is not asked about. */
  const later = new Promise<never>(() => undefined);

  /** The chart's: the page's range, unless `span` is not in that. */
  function rangeWith(span: Span | undefined): Span {
    const own = lastOf(place.span(usual), LONGEST_CHART);
    if (!span || (place.range && holds(own, span))) return own;
    return lastOf(around(span, Math.min(longest, LONGEST_CHART)), LONGEST_CHART);
  }
  const range = (): Span => rangeWith(chosen);

  const timeline = new Asked((signal) => {
    if (isWaiting) return later;
    const span = range();
    const query = { link: name, ...asQuery(span), by, ports };
    return about(span, answer(api.GET("/api/v1/timeline", { params: { query }, signal })));
  }, place.isLive);
  const books = new Asked(
    (signal) => {
      if (isWaiting) return later;
      const span = chosen ?? place.span(usual);
      const query = { link: name, ...asQuery(span), by, rows: ROWS, words: place.zone };
      return about(span, answer(api.GET("/api/v1/explain", { params: { query }, signal })));
    },
    () => (chosen ? chosen.end > place.now() - 180 : place.isLive()),
  );
  const findings = new Asked((signal) => {
    const query = { link: name, ...asQuery(range()) };
    return answer(api.GET("/api/v1/findings", { params: { query }, signal }));
  }, place.isLive);

  const peak = (chart: Api["Chart"]): number =>
    Math.max(0, ...chart.measured_bps.map((value, at) => value ?? chart.claimed_bps[at] ?? 0));

  /** The range is fixed with the span, which would otherwise move out of the chart as time passes. */
  function choose(span: Span): void {
    const shown = timeline.value?.asked ?? range();
    const isFixed = place.range && !lengthOf(place.range) && holds(lastOf(place.span(usual), LONGEST_CHART), span);
    const fixed = isFixed ? place.range : spanText(holds(shown, span) ? shown : rangeWith(span));
    place.change({ range: fixed, span: spanText(span) });
  }

  /** A row has the colour of its layer in that direction's chart. */
  const painter = (direction: Api["Direction"]) => (row: Api["ClaimRow"]) => {
    const layers = timeline.value?.ways.find((chart) => chart.from === direction.from)?.owners ?? [];
    return layerColour(
      layers.findIndex((layer) => label(layer.row, by) === label(row, by)),
      row.kind,
    );
  };

  const laid = $derived(ports?.split(",") ?? []);
  const isDrawn = (port: string): boolean =>
    timeline.value?.ways.some((chart) => chart.ports.some((line) => line.port === port)) ?? false;
  function lay(port: string): void {
    const others = laid.filter((other) => other !== port);
    place.change({ ports: (others.length < laid.length ? others : [...others, port].slice(-4)).join(",") }, true);
  }
</script>

{#snippet control({ port }: Api["Suspect"])}
  <label class="whole">
    <input type="checkbox" checked={laid.includes(port)} onchange={() => lay(port)} /> Lay over the gap
  </label>
  {#if laid.includes(port) && timeline.value && !timeline.loading && !isDrawn(port)}
    <p class="notice" role="status">
      Nothing is drawn for {port}: this chart shows no gap at a time for which the port's counters are kept.
    </p>
  {/if}
{/snippet}

<Title
  title={name}
  command={books.value && command("explain", name, booksSpan(books.value), by && `--by=${by}`, `--rows=${ROWS}`)}
  span={books.value?.asked}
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

{#if books.value?.device && (!books.value.device.has_agent || books.value.device.suspect_in.length)}
  <Device device={books.value.device} />
{/if}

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
        {#if books.value && books.value.asked.end - books.value.asked.start > LONGEST_CHART}
          <p class="notice">A chart has at most {duration(LONGEST_CHART)}. The figures are of the whole time.</p>
        {/if}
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
        {#key choice}<SpanForm span={chosen ?? range()} verb="Explain" {choose} />{/key}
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
  <Diff link={name} span={got.asked} grouping={by} />
{/if}

<style>
  .opening {
    min-height: 88px;
  }
  .controls {
    margin-bottom: 12px;
  }
</style>
