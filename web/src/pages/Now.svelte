<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { listSpan } from "../lib/commands";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { asQuery, lengthOf, seconds, spanOf, spanText } from "../lib/time";
  import { arrow, command, count, number, percent, someOf, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import FindingList from "../parts/FindingList.svelte";
  import Meter from "../parts/Meter.svelte";
  import Pager, { pageOf } from "../parts/Pager.svelte";
  import SilenceList from "../parts/SilenceList.svelte";
  import SiteMap from "../parts/SiteMap.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";
  import Welcome from "../parts/Welcome.svelte";

  const always = (): boolean => true;
  const findings = new Asked((signal) => {
    const query = { ...asQuery(place.spanToNow("24h")), words: place.zone };
    return answer(api.GET("/api/v1/findings", { params: { query }, signal }));
  }, always);
  // Whatever the range: an answer about the past leaves out what began since.
  const open = new Asked(
    (signal) => answer(api.GET("/api/v1/findings", { params: { query: { live: true } }, signal })),
    always,
  );
  const silences = new Asked((signal) => answer(api.GET("/api/v1/silences", { signal })), always);

  const overview = $derived(shell.overview);
  const isEmpty = $derived(overview && !overview.agents.total && !overview.switches.total);
  const isLive = (finding: Api["Finding"]): boolean => finding.state === "open" || finding.state === "acknowledged";
  const live = $derived(open.value?.findings ?? []);
  const closed = $derived(findings.value?.findings.filter((finding) => !isLive(finding)) ?? []);
  const inForce = $derived(silences.value?.silences.filter((one) => seconds(one.end) > shell.now + 1) ?? []);
  const isWatching = $derived(!overview || seconds(overview.now) - seconds(overview.looked_at) < 600);

  const sheet = (): Sheet => [
    ["id", "kind", "severity", "state", "start", "end", "paging", "summary"],
    ...[...live, ...closed].map((one) => [
      one.id,
      one.kind,
      one.severity,
      one.state,
      one.start,
      one.end,
      one.paging,
      one.summary,
    ]),
  ];
</script>

<Title
  title="Now"
  command={findings.value && [
    place.range && !lengthOf(place.range) && command("findings", "--open"),
    command("findings", spanText(spanOf(findings.value))),
    overview &&
      overview.wan.length > 0 &&
      command("links", listSpan(overview), "--kind=wan", "--sort=name", `--rows=${overview.wan.length}`),
  ]}
  span={findings.value && spanOf(findings.value)}
  text={findings.value?.words?.text}
  {sheet}
/>

{#if overview && !isWatching}
  <p class="notice">
    Findings are only up to {place.stamp(overview.looked_at)}. <a href={place.to("sources")}>Sources</a> says why.
  </p>
{/if}
{#if !isEmpty}
  <section class="card">
    <Answer asked={open} what="the open findings">
      <h2>{live.length ? count(live.length, "open finding") : "Nothing is open"}</h2>
      <FindingList findings={pageOf(live)} />
      <Pager total={live.length} />
    </Answer>
  </section>
{/if}

{#if overview?.wan.length}
  <section class="card">
    <h2>Between the sites</h2>
    <div class="columns">
      <SiteMap links={overview.wan} />
      <Table label="Links between sites" headings={["Link", "State", ">Load", ">Loss", ">Named"]}>
        {#each overview.wan as link (link.link)}
          {#each link.ways as way (way.from)}
            <tr>
              <td>
                <a href={place.to("links", link.link)}>{link.link}</a> <span class="faint whole">{arrow(way.way)}</span>
              </td>
              <td>
                <Badge state={way.condition} />
                {#if way.verdict !== "balanced" && way.verdict !== way.condition}<Badge state={way.verdict} />{/if}
              </td>
              <td class="number"><Meter share={way.load} /></td>
              <td class="number">{percent(way.loss)}</td>
              <td class="number">{percent(way.named_share)}</td>
            </tr>
          {/each}
        {/each}
      </Table>
    </div>
    <p class="faint">{place.during(spanOf(overview))}</p>
  </section>
{/if}

{#if overview && !isEmpty}
  <div class="columns">
    <section class="card">
      <h2>Blind spots</h2>
      {#each [["switch", "switches", overview.switches], ["agent", "agents", overview.agents]] as const as [one, noun, sources] (noun)}
        {const heard = $derived(sources.total - sources.silent)}
        <p>
          {sources.total ? `${number(heard)} of ${count(sources.total, one, noun)}` : `No ${noun}`}
          {heard === 1 ? "is" : "are"} reporting.
          {#if sources.silent}<Badge state="silent" /> {someOf(sources.silent_names, sources.silent)}{/if}
        </p>
      {/each}
      <p><a href={place.to("sources")}>All sources</a></p>
    </section>
    <section class="card">
      <h2>Silences</h2>
      <Answer asked={silences} what="the silences">
        <SilenceList
          silences={silences.value?.silences ?? []}
          shown={(all) => all.slice(0, 10)}
          changed={silences.refresh}
        />
        <p>
          {inForce.length ? "" : "None is in force."}
          <a href={place.to("changes")}>{shell.mayChange ? "Add one, or see them all" : "See them all"}</a>
        </p>
      </Answer>
    </section>
  </div>
{/if}

<Answer asked={findings} what="the closed findings">
  {#snippet children(got)}
    {#if closed.length}
      <section class="card">
        <h2>Closed <span class="faint">{place.during(spanOf(got))}</span></h2>
        <FindingList findings={pageOf(closed, "closed")} />
        <Pager total={closed.length} key="closed" />
      </section>
    {/if}
  {/snippet}
</Answer>
{#if overview}<Welcome {overview} />{/if}

<style>
  .card .columns {
    gap: 8px 28px;
    margin: 0;
    align-items: center;
  }
  @media (max-width: 600px) {
    section :global(.track) {
      display: none;
    }
    section :global(td),
    section :global(th) {
      padding-right: 6px;
    }
  }
</style>
