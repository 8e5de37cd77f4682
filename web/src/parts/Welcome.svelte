<!-- For an installation that has no switch or no agent yet. -->
<script lang="ts">
  import type { Api } from "../lib/api";

  const { overview }: { overview: Api["Overview"] } = $props();
  const first = $derived(overview.first_agent);
  /** A server that listens on every address may not know its own name. */
  const reachable = (command: string) => command.replace(/\/\/(0\.0\.0\.0|\[::\]):/g, `//${location.hostname}:`);
  const PROBE = "reconcile probe --gnmi SWITCH:6030 --username reconcile --password-file switch.password";
  const CONFIGURATION = `[[site]]
name = "ny"
prefixes = ["198.18.1.0/24"]

[[switch]]
name = "ny-sw"
site = "ny"
gnmi = "SWITCH:6030"
username = "reconcile"
password_file = "switch.password"

[[link]]
ends = ["ny-sw:Ethernet1", "HOST:eth0"]`;
</script>

{#if first}
  <section class="card">
    <h2>Add the first agent</h2>
    <p>An agent says whose bytes a host moved, and why it drops packets. It needs no switch. On the server:</p>
    {#if first.on_server.length}
      <pre>{reachable(first.on_server.join("\n"))}</pre>
      <p>
        Then in that folder, or on another host with a copy of {first.needs_own_trust ? "that file" : "both files"}:
      </p>
    {/if}
    <pre>{reachable(first.on_host)}</pre>
    <p class="faint">
      It shows here within a window.
      {#if !first.on_server.length}
        For other hosts it needs TLS and a join token; see docs/setup.md.
      {:else if first.needs_own_trust}
        If the host does not trust the server's certificate, add <code>--ca-file</code> with its authority.
      {/if}
    </p>
  </section>
{/if}
{#if !overview.switches.total}
  <details class="card" open={!overview.agents.total}>
    <summary><strong>Add the first switch</strong></summary>
    <p>A switch says how many bytes crossed each link. Try its read-only login, which also lists its ports:</p>
    <pre>{PROBE}</pre>
    <p>Then add it to the configuration, run <code>reconcile check --config FILE</code>, and restart the server:</p>
    <pre>{CONFIGURATION}</pre>
  </details>
{/if}
