<!-- For an installation that has no switch or no agent yet. -->
<script lang="ts">
  import type { Api } from "../lib/api";

  const { overview }: { overview: Api["Overview"] } = $props();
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

{#if !overview.agents.total}
  <section class="card">
    <h2>Add the first agent</h2>
    <p>An agent says whose bytes a host moved, and why it drops packets. It needs no switch. On this machine:</p>
    <pre>sudo reconcile-agent run --server {overview.agent_url}</pre>
    <p class="faint">
      It shows here within a window. For other hosts it needs TLS and a join token; see docs/setup.md.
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
