<script lang="ts">
  import Cause from "../host/Cause.svelte";
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { about } from "../lib/commands";
  import { place } from "../lib/place.svelte";
  import { IN_SAMPLES, upTo } from "../lib/ranges";
  import { asQuery, DAY, spanOf, spanText, type Span } from "../lib/time";
  import { command, count, rate, share, someOf, volume, type Sheet } from "../lib/words";
  import Squeezed from "../link/Squeezed.svelte";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Bars from "../parts/Bars.svelte";
  import Lines from "../parts/Lines.svelte";
  import Meter from "../parts/Meter.svelte";
  import Opening from "../parts/Opening.svelte";
  import Owner from "../parts/Owner.svelte";
  import Pager, { pageOf } from "../parts/Pager.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";
  import { talkersSheet } from "../who/talk";
  import Talkers from "../who/Talkers.svelte";

  const { name }: { name: string } = $props();
  const USUAL = "1h";
  place.offer(() => upTo(8 * DAY));

  /** A long one is answered from five-minute sums, and so ends before the sum that is still growing. */
  function range(): Span {
    const { start, end } = place.span(USUAL);
    const growing = end - start > IN_SAMPLES && end > place.now() - 300 ? end % 300 : 0;
    return { start: start - growing, end: end - growing };
  }

  const asked = new Asked((signal) => {
    const span = range();
    const query = { name, ...asQuery(span), words: place.zone };
    return about(span, answer(api.GET("/api/v1/who", { params: { query }, signal })));
  }, place.isLive);

  const hosts = $derived(
    (asked.value?.hosts ?? []).toSorted(
      (a, b) => b.causes.length - a.causes.length || Number(Boolean(b.odd)) - Number(Boolean(a.odd)),
    ),
  );
  const most = $derived(hosts.reduce((most, host) => Math.max(most, ...host.bps.map((value) => value ?? 0)), 0));

  const COLUMNS = [
    "host",
    "rx_bytes",
    "tx_bytes",
    "causes",
    "odd",
    "coverage",
    "kind",
    "link",
    "from",
    "condition",
    "peer",
    "bytes",
    "measured_bytes",
  ] as const;
  function sheet(who: Api["WordedWho"]): Sheet {
    if (who.traffic) return talkersSheet(who.traffic);
    const rows: Partial<Record<(typeof COLUMNS)[number], Sheet[number][number]>>[] = [
      ...hosts.map((one) => ({ ...one, kind: "host", causes: one.causes.map(({ cause }) => cause).join(" ") })),
      ...who.links.map((one) => ({ ...one, kind: "link" })),
      ...who.peers.map((one) => ({ ...one, kind: "peer" })),
    ];
    return [[...COLUMNS], ...rows.map((row) => COLUMNS.map((column) => row[column]))];
  }
</script>

<Title
  title={name.replace(/^(user|program|job|guest|pod|container|unit|tunnel|address|prefix):/, "$1 ")}
  command={asked.value && command("who", name, spanText(asked.value.asked))}
  span={asked.value?.asked}
  text={asked.value?.words?.text}
  sheet={asked.value && (() => (asked.value ? sheet(asked.value) : []))}
/>
{#snippet idle()}
  <section class="card">
    <p class="lead">No agent saw it move a byte in this range.</p>
    <p class="faint">{place.during(range())}</p>
    <p class="row">
      {#if place.range !== "7d"}<a class="button" href={place.with({ range: "7d" })}>Look in the last 7 days</a>{/if}
      {#if asked.error?.near.length}
        <span>Or did you mean</span>
        {#each asked.error.near as other (other)}<a href={place.to("who", other)}>{other}</a>{/each}
      {/if}
    </p>
  </section>
{/snippet}

<Answer {asked} what="this user, job or address" none={idle}>
  {#snippet children(who)}
    <Opening words={who.words} />
    <p class="faint">
      {place.during(spanOf(who))}{who.from_rollups ? ` · from ${who.traffic ? "stored" : "five-minute"} sums` : ""}
    </p>
    {#if who.traffic}
      <Talkers {who} talk={who.traffic} />
    {:else}
      <p class="row">
        <span class="faint">Is</span>
        {#each who.owners.slice(0, 5) as owner, at (at)}<span><Owner {owner} /></span>{/each}
      </p>

      <div class="columns">
        <section class="card">
          <h2>Links</h2>
          {#if who.links.length}
            <Table label="Links" headings={["Link", "From", "State", ">Volume", ">Share"]}>
              {#each who.links.slice(0, 50) as used (used.link + used.from)}
                <tr>
                  <td class="whole"><a href={place.to("links", used.link)}>{used.link}</a></td>
                  <td>{used.from}</td>
                  <td><Badge state={used.condition} /></td>
                  <td class="number" data-bytes={used.bytes}>{volume(used.bytes)}</td>
                  <td class="number">
                    <Meter share={share(used.bytes, Math.max(used.measured_bytes ?? NaN, used.bytes))} />
                  </td>
                </tr>
              {/each}
            </Table>
          {:else}
            <p>None of its bytes was seen on a link between sites.</p>
          {/if}
        </section>
        <section class="card">
          <h2>Filers and other peers</h2>
          {#if who.peers.length}
            <Table label="Peers" headings={["Peer", ">Volume"]}>
              {#each who.peers as { peer, bytes } (peer)}<tr>
                  <td>{peer}</td><td class="number">{volume(bytes)}</td>
                </tr>{/each}
            </Table>
          {:else}
            <p>None is known.</p>
          {/if}
        </section>
      </div>

      {#each who.links.filter((used) => used.was_squeezed.length || used.squeezed.length) as used (used.link + used.from)}
        <section class="card">
          <h2>Harm on {used.link}</h2>
          <Squeezed
            title="It was squeezed{used.squeezed_by.length ? ` by ${someOf(used.squeezed_by)}` : ''}"
            rows={used.was_squeezed}
          />
          <Squeezed title="It squeezed" rows={used.squeezed} />
        </section>
      {/each}

      <section class="card">
        <h2>
          {count(who.host_count, "host")}
          <span class="faint">each chart is of the whole range, up to {rate(most)}</span>
        </h2>
        <Table label="Hosts" headings={["Host", "Rate by time", ">In", ">Out", "Stands out"]}>
          {#each pageOf(hosts) as used (used.host)}
            <tr>
              <td class="whole"><a href={place.to("hosts", used.host)}>{used.host}</a></td>
              <td class="chart">
                {#if used.bps.length}<Bars values={used.bps} {most} label="The rate on {used.host} by time" />{/if}
              </td>
              <td class="number">{volume(used.rx_bytes)}</td>
              <td class="number">{volume(used.tx_bytes)}</td>
              <td>
                {#each used.causes.slice(0, 1) as { cause, minor } (cause)}
                  <Cause {cause} {minor} />
                {:else}
                  {#if !used.coverage}<Badge
                      state="unknown"
                      label={used.coverage === 0 ? "no data" : "not examined"}
                    />{/if}
                {/each}
                {#if used.odd}<Badge state="warning" label="odd one" /> <span class="faint">{used.odd}</span>{/if}
              </td>
            </tr>
          {/each}
        </Table>
        <Pager total={hosts.length} />
        <Lines title="Mounts" lines={who.mounts.map(({ host, text }) => `on ${host}: ${text}`)} />
        <Lines title="Checked" lines={who.checked} />
        <Lines title="Not seen" lines={who.blind} />
      </section>
    {/if}

    <details class="card">
      <summary><strong>A summary to forward</strong></summary>
      <pre>{who.words?.text}</pre>
    </details>
  {/snippet}
</Answer>

<style>
  .chart {
    width: 42%;
    vertical-align: middle;
  }
  td {
    vertical-align: middle;
  }
</style>
