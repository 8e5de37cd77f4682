<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { BY_MONTH } from "../lib/ranges";
  import { asQuery, spanOf, spanText } from "../lib/time";
  import {
    arrow,
    capital,
    command,
    count,
    duration,
    number,
    percent,
    rate,
    share,
    someOf,
    spaced,
    volume,
  } from "../lib/words";
  import { amount, ends } from "../link/flows";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Bars from "../parts/Bars.svelte";
  import Lines from "../parts/Lines.svelte";
  import Opening from "../parts/Opening.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";

  /** A date, two of them as A..B, or "range" for the page's time range. */
  const { name }: { name: string } = $props();
  place.offer(() => BY_MONTH);
  const revision = $derived(Number(place.query.revision) || undefined);
  const question = (): { date?: string; start?: string; end?: string; revision?: number } =>
    name === "range" ? asQuery(place.span("7d")) : { date: name, revision };

  const asked = new Asked((signal) =>
    answer(api.GET("/api/v1/report", { params: { query: { ...question(), words: place.zone } }, signal })),
  );

  function file(ending: string): string {
    const set = Object.entries(question()).filter(([, value]) => value !== undefined);
    return `/api/v1/report.${ending}?${set.map(([key, value]) => `${key}=${encodeURIComponent(value)}`).join("&")}`;
  }

  const top = (shares: Api["Share"][], way: Api["WanWay"]): string =>
    shares
      .map(
        ({ name, through, bytes }) =>
          `${name}${through ? ` through ${through}` : ""} ${percent(share(bytes, Math.max(way.measured_bytes ?? 0, way.claimed_bytes ?? 0)))}`,
      )
      .join(", ") || "none";
  const silent = (all: Api["Silent"][], total: number): string =>
    someOf(
      all.map(({ name, seconds }) => `${name} for ${duration(seconds)}`),
      total,
    ) || "none";
  const tables = (report: Api["WordedReport"]): { title: string; label: string; ways: Api["WanWay"][] }[] =>
    [
      { title: "Between the sites", label: "Links between sites", ways: report.links },
      { title: "Troubled uplinks", label: "Uplinks inside sites", ways: report.fabric },
    ].filter(({ ways }) => ways.length);
</script>

<Title
  title={name === "range" ? "Report" : `Report, ${name}`}
  command={command(
    "report",
    name === "range" ? spanText(asked.value ? spanOf(asked.value) : place.span("7d")) : name,
    revision !== undefined && `--revision=${revision}`,
  )}
  text={asked.value?.words?.text}
/>
<Answer {asked} what="the report">
  {#snippet children(report)}
    {const then = $derived({ range: spanText(spanOf(report)) })}
    {const { books, blind, pages } = $derived(report)}
    <Opening words={{ opening: [capital(report.summary)], next: [], text: "" }} />
    <p class="row faint">
      {place.during(spanOf(report))} · {report.revision ? `revision ${report.revision}, ` : ""}made {place.stamp(
        report.made_at,
      )} · data {percent(report.completeness)} complete
      <a class="button" href={file("html")}>HTML</a>
      <a class="button" href={file("csv")} download>CSV</a>
    </p>

    <section class="card">
      <h2>{report.exceptions.length ? "Exceptions" : "No exceptions"}</h2>
      {#each report.exceptions as { trend, finding, summary } (finding)}
        <p><Badge state={trend} /> <a href={place.to("findings", finding)}>{summary}</a></p>
      {/each}
    </section>

    {#each tables(report) as { title, label, ways } (title)}
      <section class="card">
        <h2>{title}</h2>
        <Table
          {label}
          headings={[
            "Link",
            "Load by time",
            ">Capacity",
            ">P95",
            ">Week before",
            ">Full",
            ">Down",
            ">Volume",
            ">Named",
            ">Unclaimed",
            "Teams and users",
          ]}
        >
          {#each ways as way (way.link + way.from)}
            <tr>
              <td class="whole">
                <a href={place.to("links", way.link, then)}>{way.link}</a><br /><span class="faint">
                  {arrow(way.way)}
                </span>
              </td>
              <td class="chart">
                <Bars
                  values={way.chart_bps}
                  gaps={way.chart_gap_bps}
                  most={way.capacity_bps ?? Math.max(...way.chart_bps.map(Number))}
                  height={44}
                  label="The load of {way.link} {way.way} by time"
                />
              </td>
              <td class="number">{rate(way.capacity_bps)}</td>
              <td class="number">{rate(way.p95_bps)}</td>
              <td class="number">{rate(way.last_week_p95_bps)}</td>
              <td class="number">{duration(way.full_seconds)}</td>
              <td class="number">
                {duration(way.down_seconds)}
                {#if way.shut_down_seconds}<div class="faint">{duration(way.shut_down_seconds)} shut down</div>{/if}
              </td>
              <td class="number" data-bytes={way.measured_bytes}>{volume(way.measured_bytes)}</td>
              <td class="number">
                {percent(share(way.named_bytes, Math.max(way.measured_bytes ?? 0, way.claimed_bytes ?? 0)))}
              </td>
              <td class="number">{percent(share(way.unclaimed_bytes, way.measured_bytes))}</td>
              <td class="who">
                {#if way.top_teams.length}{top(way.top_teams.slice(0, 3), way)}<br />{/if}<span class="faint">
                  {top(way.top_users.slice(0, 3), way)}
                  {#if way.top_services.length}<br />Through {top(way.top_services.slice(0, 3), way)}{/if}
                </span>
                {#each way.unclaimed_flows.slice(0, 3) as flow, at (at)}<div>{ends(flow)}: {amount(flow)}</div>{/each}
                {#if way.flow_problem}<div class="faint">{capital(way.flow_problem)}.</div>{/if}
              </td>
            </tr>
          {/each}
        </Table>
      </section>
    {/each}

    <section class="card">
      <h2>Books, hosts and blind spots</h2>
      <dl>
        <dt>Books</dt>
        <dd>
          {count(books.links, "link")}: {number(books.balanced)} balanced, {number(books.gap)} with a gap ({number(
            books.accepted,
          )} accepted), {number(books.overclaimed)} overclaimed, {number(books.unknown)} unknown
        </dd>
        {#each report.host_causes as { cause, affected, at_risk, minor, shared } (cause)}
          <dt>Hosts</dt>
          <dd>
            <a href={place.to("hosts", undefined, { ...then, cause })}>{spaced(cause)}</a>: {number(affected)} affected{minor
              ? ` (${number(minor)} only slightly)`
              : ""}, {number(at_risk)} at risk{shared ? `; all have ${shared}` : ""}
          </dd>
        {/each}
        {#if report.hosts_checked}
          {const { watched, no_data, no_data_hosts, not_checked } = $derived(report.hosts_checked)}
          <dt>Hosts watched</dt>
          <dd>{number(watched)}{no_data ? `; no data for ${someOf(no_data_hosts, no_data)}` : ""}</dd>
          {#if not_checked.length}<dt>Not checked</dt>
            <dd>{not_checked.join("; ")}</dd>{/if}
        {/if}
        {#if blind.downtime_seconds >= 60}<dt>Reconcile itself</dt>
          <dd>not running for {duration(blind.downtime_seconds)}</dd>{/if}
        <dt>Silent switches</dt>
        <dd>{silent(blind.silent_switches, blind.silent_switch_count)}</dd>
        <dt>Silent agents</dt>
        <dd>{silent(blind.silent_agents, blind.silent_agent_count)}</dd>
        <dt>Pages</dt>
        <dd>
          {pages.sent} sent, {pages.undelivered ? `${pages.undelivered} not delivered, ` : ""}{pages.would_have_paged} would
          have been, {pages.silenced} silenced
        </dd>
        {#if report.restated.length}<dt>Restated</dt>
          <dd>{report.restated.join(", ")}</dd>{/if}
      </dl>
      <Lines title="Changes" lines={report.changes.map(({ at, what }) => `${place.stamp(at)}: ${what}`)} />
    </section>
  {/snippet}
</Answer>

<style>
  td {
    vertical-align: middle;
  }
  .chart {
    width: 22%;
  }
  .who {
    min-width: 14em;
  }
</style>
