<script lang="ts">
  import Cause from "../host/Cause.svelte";
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { asQuery, seconds, spanOf, spanText, type Span } from "../lib/time";
  import { command, number, percent, plain, share, someOf, spaced, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Filter from "../parts/Filter.svelte";
  import Meter from "../parts/Meter.svelte";
  import Opening from "../parts/Opening.svelte";
  import Pager, { loadPage, PAGE, pageOf } from "../parts/Pager.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";

  const USUAL_LABEL = "image";
  const wanted = $derived(place.query.by || USUAL_LABEL);

  function load(span: Span, offset: number, limit: number, signal?: AbortSignal) {
    const { cause, text } = place.query;
    const grouping = { by: wanted, or_by: USUAL_LABEL };
    const query = { ...asQuery(span), cause, ...grouping, name: text, offset, limit, words: place.zone };
    return answer(api.GET("/api/v1/hosts", { params: { query }, signal }));
  }
  const asked = new Asked((signal) => {
    const span = place.span("7d");
    return loadPage(
      (offset) => load(span, offset, PAGE, signal),
      (got) => got.matched,
    );
  }, place.isLive);
  const by = $derived(asked.value?.by ?? wanted);
  const span = $derived(asked.value && spanOf(asked.value));

  const NO_DATA: Record<Api["NoData"], string> = {
    ended_before: "it ended before",
    began_after: "it began after",
    agent_too_old: "its agent is too old",
    not_checked: "its agent does not look for this",
    silent: "it did not report",
  };

  /** Of the chosen cause, or of any: harm before warnings, and then the latest. */
  const worst = ({ causes }: Api["HostRow"]): Api["Occurrence"] | undefined =>
    causes
      .filter((had) => !asked.value?.cause || had.cause === asked.value.cause)
      .toSorted(
        (a, b) =>
          Number(a.warning) - Number(b.warning) || Number(a.minor) - Number(b.minor) || seconds(b.end) - seconds(a.end),
      )[0];

  /** A host's page: at the time of its trouble, or else for this range. */
  const page = ({ name, diagnose }: Api["HostRow"]): string =>
    place.to("hosts", name, { range: diagnose ? spanText(spanOf(diagnose)) : (place.range ?? "7d") });

  function standing(host: Api["HostRow"]): string {
    const had = worst(host);
    return host.no_data ? "no data" : !had ? "unaffected" : had.warning ? "at risk" : "affected";
  }

  function row(host: Api["HostRow"]): Sheet[number] {
    const causes = (warning: boolean): string =>
      host.causes
        .filter((had) => had.warning === warning)
        .map((had) => had.cause)
        .join(" ");
    const had = worst(host);
    const health = [causes(false), causes(true), standing(host), host.no_data, host.coverage];
    return [host.name, host.state, host.last_seen, host.facts[by], ...health, had?.cause, had?.start, had?.end];
  }

  const sheet = async (span: Span): Promise<Sheet> => [
    [
      "host",
      "agent",
      "last_seen",
      by,
      "causes",
      "at_risk_of",
      "status",
      "no_data",
      "coverage",
      "incident",
      "incident_start",
      "incident_end",
    ],
    ...(await load(span, 0, 1e6)).hosts.map(row),
  ];
</script>

<Title
  title="Hosts"
  command={span &&
    command(
      "hosts",
      spanText(span),
      place.query.cause && `--cause=${place.query.cause}`,
      `--by=${by}`,
      place.query.text && `--name=${place.query.text}`,
    )}
  {span}
  text={asked.value?.words?.text}
  sheet={span && (() => sheet(span))}
/>
<Answer {asked} what="the hosts">
  {#snippet children(got)}
    <Opening words={got.words} />
    <p class="faint">
      {place.during(spanOf(got))}{got.provisional
        ? " · provisional: some reports are late, or still being worked through"
        : ""}
    </p>
    {#if got.total || got.no_data}
      <section class="card">
        <div class="row spread">
          <h2>Affected against unaffected</h2>
          <div class="row">
            <Filter label="Cause" key="cause" none="any" choices={got.causes} />
            <Filter label="By" key="by" none="image" choices={got.labels.filter((label) => label !== "image")} />
          </div>
        </div>
        {#if !got.labels.includes(wanted)}
          <p class="notice" role="status">
            No host has a label “{plain(wanted)}” in this range, so they are grouped by {spaced(by)}.
          </p>
        {/if}
        <Table
          label="Groups of hosts"
          headings={[spaced(by), ">Affected", ">At risk", ">Unaffected", ">No data", ">Share affected", "Such as"]}
        >
          {#each pageOf(got.groups, "groups") as { value, affected, at_risk, unaffected, no_data } (value)}
            <tr>
              <th>{value ?? "(not set)"}</th>
              <td class={["number", { critical: affected.length }]}>{number(affected.length)}</td>
              <td class="number">{number(at_risk.length)}</td>
              <td class="number">{number(unaffected)}</td>
              <td class="number">{number(no_data)}</td>
              <td class="number">
                <Meter share={share(affected.length, affected.length + at_risk.length + unaffected)} />
              </td>
              <td>{someOf([...affected, ...at_risk])}</td>
            </tr>
          {/each}
        </Table>
        <Pager total={got.groups.length} key="groups" />
      </section>

      <section class="card">
        <div class="row spread">
          <h2>Hosts, ended ones too</h2>
          <Filter label="Name" key="text" />
        </div>
        <Table label="Hosts" headings={["Host", "Agent", `Its ${spaced(by)}`, "Causes", "Last"]}>
          {#each got.hosts as host (host.name)}
            {const had = $derived(worst(host))}
            <tr>
              <td class="whole"><a href={page(host)}>{host.name}</a></td>
              <td><Badge state={host.state} label={host.state === "stopped" ? "ended" : undefined} /></td>
              <td>{host.facts[by] ?? ""}</td>
              <td>
                <div class="row">
                  {#each host.causes.filter((one) => !one.warning || !host.causes.some((other) => other.cause === one.cause && !other.warning)) as one (one.cause)}
                    <Cause cause={one.cause} warning={one.warning} minor={one.minor} />
                  {:else}
                    {#if host.no_data}
                      <Badge state="unknown" label="no data" /> <span class="faint">{NO_DATA[host.no_data]}</span>
                    {:else if (host.coverage ?? 1) < 0.995}
                      <span class="faint">none; data for {percent(host.coverage)} of the range</span>
                    {:else}
                      <span class="faint">none</span>
                    {/if}
                  {/each}
                </div>
              </td>
              <td class="whole">{had ? place.stamp(had.end).slice(5) : ""}</td>
            </tr>
          {/each}
        </Table>
        {#if !got.matched}<p>No host matches. <a href={place.to("hosts")}>Clear the filters</a></p>{/if}
        <Pager total={got.matched} />
      </section>
    {/if}
  {/snippet}
</Answer>
