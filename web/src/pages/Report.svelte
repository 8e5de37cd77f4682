<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { BY_MONTH } from "../lib/ranges";
  import { asQuery, local, seconds, spanOf, spanText } from "../lib/time";
  import { capital, command, percent } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Opening from "../parts/Opening.svelte";
  import Title from "../parts/Title.svelte";
  import Direction from "../report/Direction.svelte";
  import Exceptions from "../report/Exceptions.svelte";
  import Figures from "../report/Figures.svelte";
  import Notes from "../report/Notes.svelte";
  import { hasData, type Report } from "../report/words";

  /** A date, two of them as A..B, or "range" for the page's time range. */
  const { name }: { name: string } = $props();
  place.offer(() => BY_MONTH);
  const revision = $derived(Number(place.query.revision) || undefined);

  const asked = new Asked((signal) => {
    const question = name === "range" ? asQuery(place.span("7d")) : { date: name, revision };
    return answer(api.GET("/api/v1/report", { params: { query: { ...question, words: place.zone } }, signal }));
  });

  /** The very report that is shown, however long the page has been open. */
  function file(report: Report, ending: string): string {
    const query: Record<string, string> =
      name === "range" ? { start: report.start, end: report.end } : { date: report.date ?? name };
    if (report.revision) query.revision = String(report.revision);
    return `/api/v1/report.${ending}?${new URLSearchParams({ ...query, zone: place.zone }).toString()}`;
  }

  const asCommand = (report: Report): string =>
    command(
      "report",
      name === "range" ? spanText(spanOf(report)) : (report.date ?? name),
      report.revision !== null && `--revision=${report.revision}`,
      `--zone=${place.zone}`,
    );

  const beginsElsewhere = ({ start, zone }: Report): boolean =>
    name !== "range" && local(seconds(start), zone) !== local(seconds(start), place.zone);

  const tables = (report: Report): { title: string; label: string; ways: Api["WanWay"][] }[] =>
    [
      { title: "Between sites", label: "Links between sites", ways: report.links },
      { title: "Troubled uplinks", label: "Uplinks inside sites", ways: report.fabric },
    ].filter(({ ways }) => ways.length && hasData(report));
</script>

<Title
  title={name === "range" ? "Report" : `Report, ${asked.value?.date ?? name.replace("..", " to ")}`}
  command={asked.value && asCommand(asked.value)}
  span={name === "range" ? asked.value && spanOf(asked.value) : undefined}
  text={asked.value?.words?.text}
/>
<Answer {asked} what="the report">
  {#snippet children(report)}
    <Opening words={{ opening: [capital(report.summary)], next: [], text: "" }} />
    <p class="row faint">
      <span>
        {place.during(spanOf(report))}.
        {#if beginsElsewhere(report)}Days begin at midnight in {report.zone}.{/if}
        {report.revision ? `Revision ${report.revision}, made` : "Made on request,"}
        {place.stamp(report.made_at)}. Data {percent(report.completeness)}
        {seconds(report.made_at) < seconds(report.end) ? "complete so far" : "complete"}.
      </span>
      <a class="button" href={file(report, "html")} download>HTML</a>
      <a class="button" href={file(report, "csv")} download>CSV</a>
      <button onclick={() => print()}>Print</button>
    </p>

    <Exceptions {report} />
    {#each tables(report) as { title, label, ways } (title)}
      <section class="card">
        <h2>{title}</h2>
        <Figures {report} {ways} {label} />
        <div class="ways">
          {#each ways as way (way.link + way.from)}<Direction {way} />{/each}
        </div>
      </section>
    {/each}
    <Notes {report} />
  {/snippet}
</Answer>

<style>
  .ways {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(100%, max(300px, 40%)), 1fr));
    gap: 0 32px;
  }
</style>
