<!-- A cause's name, marked by how grave it was. -->
<script lang="ts">
  import { spaced } from "../lib/words";
  import Badge from "../parts/Badge.svelte";

  const { cause, warning = false, minor = false }: { cause: string; warning?: boolean; minor?: boolean } = $props();
</script>

<Badge
  state={warning || minor ? "warning" : "critical"}
  label={warning ? `at risk of ${spaced(cause)}` : `${spaced(cause)}${minor ? " (minor)" : ""}`}
/>
