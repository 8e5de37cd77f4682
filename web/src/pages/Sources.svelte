<script lang="ts">
  import { cpu, hooks, memory } from "../host/agents";
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { about } from "../lib/commands";
  import { place } from "../lib/place.svelte";
  import { IN_SAMPLES, upTo } from "../lib/ranges";
  import { ago, shell } from "../lib/shell.svelte";
  import { asQuery, spanOf, spanText } from "../lib/time";
  import { command, count, duration, number, percent, share, UNKNOWN, volume, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Deliveries from "../parts/Deliveries.svelte";
  import Exporters from "../parts/Exporters.svelte";
  import Filter from "../parts/Filter.svelte";
  import Pager, { loadPage, PAGE, pageOf } from "../parts/Pager.svelte";
  import Servers from "../parts/Servers.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";
  import Welcome from "../parts/Welcome.svelte";

  place.offer(() => upTo(IN_SAMPLES));

  const load = (offset: number, limit: number, signal?: AbortSignal): Promise<Api["Status"]> =>
    answer(api.GET("/api/v1/status", { params: { query: { name: place.query.text, offset, limit } }, signal }));
  const asked = new Asked(
    (signal) =>
      loadPage(
        (offset) => load(offset, PAGE, signal),
        (status) => status.agents_matched,
      ),
    () => true,
  );
  const coverage = new Asked((signal) => {
    const span = place.span("5m");
    return about(span, answer(api.GET("/api/v1/coverage", { params: { query: asQuery(span) }, signal })));
  });

  const offset = (behind: number | null): string =>
    behind === null ? UNKNOWN : `${behind > 0 ? "−" : "+"}${Math.abs(behind).toFixed(2)} s`;

  async function sheet(): Promise<Sheet> {
    const { switches, agents } = await load(0, 1e6);
    return [
      ["kind", "name", "state", "last_seen", "clock_offset_seconds", "version_or_profile", "problems"],
      ...switches.map((one) => [
        "switch",
        one.name,
        one.state,
        one.last_seen,
        one.clock_offset_seconds,
        one.profile,
        one.error,
      ]),
      ...agents.map((one) => [
        "agent",
        one.name,
        one.state,
        one.last_seen,
        one.clock_offset_seconds,
        one.version,
        one.problems.join("; "),
      ]),
    ];
  }
</script>

{#snippet heard(source: Api["SwitchStatus"] | Api["AgentStatus"])}
  <td><Badge state={source.state} /></td>
  <td class="number">{ago(source.last_seen)}</td>
  <td class="number">{offset(source.clock_offset_seconds)}</td>
{/snippet}

<Title
  title="Sources"
  command={[
    command("status", place.query.text && `--name=${place.query.text}`),
    Boolean(shell.overview?.switches.total) && coverage.value && command("coverage", spanText(coverage.value.asked)),
  ]}
  {sheet}
/>
<Answer {asked} what="the sources">
  {#snippet children(status)}
    <section class="card">
      <h2>{status.servers.length > 1 ? "All servers" : "The server"}</h2>
      <dl>
        <dt>Release</dt>
        <dd>{status.version}, with windows of {duration(status.window_seconds)}</dd>
        <dt>Latest report</dt>
        <dd>{ago(shell.overview?.data_until ?? null)}</dd>
        <dt>Findings</dt>
        <dd>
          looked for {ago(status.looked_at)}
          {#if status.look_error}<Badge state="failed" /> {status.look_error}{/if}
        </dd>
        <dt>Database</dt>
        <dd>{volume(status.database_bytes)}; samples are kept {duration(status.retention_seconds)}</dd>
        <dt>Disk</dt>
        <dd>
          {#if status.disk.free_bytes === null}
            not known; set <code>database_size</code>
          {:else}
            {volume(status.disk.free_bytes)} free{#if status.disk.days_left !== null}, {count(
                Math.round(status.disk.days_left),
                "day",
              )} at the present growth{/if}
            {#if status.disk.will_fill}<Badge state="failed" /> It will fill before retention stops that.{/if}
          {/if}
        </dd>
        <dt>Lag</dt>
        <dd>
          {status.lag.spooled_reports ? count(status.lag.spooled_reports, "report") : "nothing"} in spools, as last reported;
          {status.lag.overdue_slots ? `${count(status.lag.overdue_slots, "slot")} overdue` : "the sums are up to date"}
        </dd>
        <Deliveries {status} />
        {#if status.heartbeat_error}<dt>Heartbeat</dt>
          <dd><Badge state="failed" /> {status.heartbeat_error}</dd>{/if}
        {#if status.webhook_error}<dt>PagerDuty's webhooks</dt>
          <dd><Badge state="failed" /> {status.webhook_error}</dd>{/if}
        {#each status.certificates as { file, days_left, problem } (file)}
          <dt>Certificate</dt>
          <dd>
            <code>{file}</code>:
            {#if problem}<Badge state={days_left < 0 ? "failed" : "warning"} /> {problem}{:else}{duration(
                days_left * 86_400,
              )} left{/if}
          </dd>
        {/each}
        {#if status.reload_error}<dt>Configuration</dt>
          <dd><Badge state="failed" /> {status.reload_error}</dd>{/if}
        {#if status.disagreements.length}<dt>Cabling</dt>
          <dd>
            <a href={place.to("changes")}>Ports that are not as configured: {number(status.disagreements.length)}</a>
          </dd>{/if}
        {#each status.route_problems as problem (problem)}<dt>Routes</dt>
          <dd>{problem}</dd>{/each}
        {#each status.refused_tunnels as problem (problem)}<dt>Tunnels</dt>
          <dd>{problem}</dd>{/each}
        {#each status.unjudged.slice(0, 20) as problem (problem)}<dt>No verdict</dt>
          <dd>{problem}</dd>{/each}
      </dl>
    </section>

    <Servers {status} />

    <p><Filter label="Name" key="text" /></p>
    <section class="card">
      <h2>Switches: {number(status.switches.length)}</h2>
      {#if status.switches.length}
        <Table
          label="Switches"
          headings={[
            "Switch",
            "State",
            ">Last seen",
            ">Clock",
            "Site",
            ">Ports",
            ">Neighbours",
            "Profile",
            ">Counters up to",
            ">Framing",
          ]}
        >
          {#each pageOf(status.switches, "switches") as one (one.name)}
            <tr>
              <td>
                <a class="whole" href={place.to("links", undefined, { text: `${one.name}:` })}>{one.name}</a>
                {#if one.error}<div class="critical">{one.address}: {one.error}</div>{/if}
                {#each one.warnings as warning, at (at)}<div><Badge state="warning" /> {warning}</div>{/each}
              </td>
              {@render heard(one)}
              <td>{one.site}</td>
              <td class="number">{number(one.ports)}</td>
              <td class="number">{number(one.neighbours)}</td>
              <td>
                {one.profile}{one.protocol === "snmp" ? ", by SNMP" : ""}
                {#if status.servers.length > 1 && one.server}<div class="faint">read by {one.server}</div>{/if}
                {#if one.lacks.length}<div class="faint">gives no {one.lacks.join(", ")}</div>{/if}
                {#if one.interval_seconds}<div class="faint">samples every {duration(one.interval_seconds)}</div>{/if}
                {#if one.routes !== null}<div class="faint">gives its routes</div>{/if}
                {#if one.routes_error}<div class="faint">gives no routes: {one.routes_error}</div>{/if}
              </td>
              <td class="number">{duration(one.cache_age_seconds)} old</td>
              <td class="number">{one.framing_range?.join(" to ") ?? one.framing_bytes} B</td>
            </tr>
          {/each}
        </Table>
        <Pager total={status.switches.length} key="switches" />
      {/if}
    </section>

    {#if status.flows}<Exporters flows={status.flows} />{/if}

    {#if status.services.length}
      <section class="card">
        <h2>Services: {number(status.services.length)}</h2>
        <Table label="Services" headings={["Service", ">Last seen", ">Points", ">Unmapped", ">Refused", ">Folded"]}>
          {#each status.services as one (one.name)}
            <tr>
              <td>
                <a class="whole" href={place.to("who", `service:${one.name}`)}>{one.name}</a>
                {#each one.problems as problem, at (at)}<div class="critical">{problem}</div>{/each}
              </td>
              <td class="number">{ago(one.last_heard)}</td>
              {#each [one.accepted, one.unmapped, one.refused, one.folded] as points, at (at)}
                <td class="number">{number(points)}</td>
              {/each}
            </tr>
          {/each}
        </Table>
      </section>
    {/if}

    <section class="card">
      <h2>Agents: {number(status.agents_matched)}</h2>
      {#if status.agents.length}
        <Table
          label="Agents"
          headings={["Host", "State", ">Last seen", ">Clock", "Version", "Hooks", ">Spooled", ">CPU", ">Memory"]}
        >
          {#each status.agents as one (one.name)}
            <tr>
              <td>
                <a class="whole" href={place.to("hosts", one.name)}>{one.name}</a>
                {#each one.problems as problem, at (at)}<div class="critical">{problem}</div>{/each}
              </td>
              {@render heard(one)}
              <td>{one.version || UNKNOWN}</td>
              <td>{hooks(one)}</td>
              <td class="number">{number(one.spooled_reports)}</td>
              <td class="number">{cpu(one)}</td>
              <td class="number">{memory(one)}</td>
            </tr>
          {/each}
        </Table>
      {/if}
      <Pager total={status.agents_matched} />
    </section>
  {/snippet}
</Answer>

{#if shell.overview?.switches.total}
  <section class="card">
    <h2>Where to add agents next</h2>
    <Answer asked={coverage} what="the ports without agents">
      {#snippet children(got)}
        <p class="faint">
          {number(got.ports_with_agents)} of {count(got.ports, "edge port")}
          {got.ports_with_agents === 1 ? "has an agent, and carries" : "have an agent, and carry"}
          {percent(share(got.bytes_with_agents, got.bytes))} of the bytes. {place.during(spanOf(got))}.
        </p>
        {#if got.openings.length}
          <Table label="Ports without agents" headings={["Port", "On it", ">Unnamed", ">In gaps between sites"]}>
            {#each got.openings.slice(0, 20) as { port, name, role, team, unnamed_bytes, gap_bytes } (port)}
              <tr>
                <td><a href={place.to("links", port)}>{port}</a></td>
                <td>
                  {[name, role === "appliance" && "an appliance, which cannot have one", team && `team ${team}`]
                    .filter(Boolean)
                    .join("; ")}
                </td>
                <td class="number">{volume(unnamed_bytes)}</td>
                <td class="number">{volume(gap_bytes)}</td>
              </tr>
            {/each}
          </Table>
        {/if}
      {/snippet}
    </Answer>
  </section>
{/if}
{#if shell.overview}<Welcome overview={shell.overview} />{/if}
