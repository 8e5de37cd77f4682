<script lang="ts">
  import { signIn } from "../lib/api";
  import { capital } from "../lib/words";

  /** The server's words for why there is no login, or why it ended. */
  const { why }: { why: string } = $props();
  let token = $state("");
  let said = $state("");

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    await signIn(token).catch((error: unknown) => (said = error instanceof Error ? error.message : String(error)));
  }
</script>

<section class="card">
  <h1>Sign in</h1>
  <p>{capital(why)}.</p>
  <form class="row" onsubmit={submit}>
    <label>Token <input type="password" required size="40" autocomplete="current-password" bind:value={token} /></label>
    <button>Sign in</button>
  </form>
  <p role="status">{said}</p>
  <p class="faint">Whoever runs the server makes one with <code>reconcile token NAME</code>.</p>
</section>
