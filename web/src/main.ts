import "uplot/dist/uPlot.min.css";
import "./app.css";
import "./print.css";
import { mount } from "svelte";
import App from "./App.svelte";

mount(App, { target: document.body });
