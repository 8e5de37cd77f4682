<!-- The servers that share the database, and the workers of a database that is a cluster. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { duration, number, percent, UNKNOWN, volume } from "../lib/words";
  import Badge from "./Badge.svelte";
  import Table from "./Table.svelte";

  const { status }: { status: Api["Status"] } = $props();
</script>

{#snippet named(name: string, problems: string[])}
  <td>
    {name}
    {#each problems as problem, at (at)}<div class="critical">{problem}</div>{/each}
  </td>
{/snippet}

{#if status.servers.length > 1}
  <section class="card">
    <h2>Servers: {number(status.servers.length)}</h2>
    <Table label="Servers" headings={["Server", ">Agents", ">Switches", ">Shards", ">Lag", "Other jobs"]}>
      {#each status.servers as one, at (at)}
        <tr>
          {@render named(one.name, one.problems)}
          <td class="number">{number(one.agents)}</td>
          <td class="number">{number(one.switches)}</td>
          <td class="number">{number(one.shards)}</td>
          <td class="number">{duration(one.lag_seconds)}</td>
          <td>{one.jobs.join(", ")}</td>
        </tr>
      {/each}
    </Table>
  </section>
{/if}

{#if status.workers.length}
  <section class="card">
    <h2>Database workers: {number(status.workers.length)}</h2>
    <Table label="Database workers" headings={["Worker", "State", ">Share", ">Size"]}>
      {#each status.workers as one (one.name)}
        <tr>
          {@render named(one.name, one.problems)}
          <td>
            <Badge state={one.down_since === null ? "ok" : "down"} label={one.down_since === null ? "up" : "down"} />
          </td>
          <td class="number">{percent(one.share)}</td>
          <td class="number">{one.bytes === null ? UNKNOWN : volume(one.bytes)}</td>
        </tr>
      {/each}
    </Table>
  </section>
{/if}
