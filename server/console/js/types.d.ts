// The API's bodies, for the type checker. scripts/lint-js makes `#api` from docs/openapi.json.

import type { components } from "#api";

type Schemas = components["schemas"];

export type Diagnosis = Schemas["Diagnosis"];
export type DriftOverview = Schemas["DriftOverview"];
export type DriftVerdict = Schemas["DriftVerdict"];
export type Finding = Schemas["Finding"];
export type InventoryItem = Schemas["InventoryItem"];
export type InventoryPage = Schemas["InventoryPage"];
export type Node = Schemas["Node"];
export type NodeProgress = Schemas["NodeProgress"];
export type NodeSummary = Schemas["Glance"];
export type Operator = Schemas["OperatorInfo"];
export type Output = Schemas["Output"];
export type Phase = Schemas["Page_Phase"]["items"][number];
export type Reach = Schemas["Reach"];
export type Retirement = Schemas["Retirement"];
export type Run = Schemas["Run"];
export type RunProgress = Schemas["RunProgress"];
export type Schedule = Schemas["Schedule"];
export type Stage = Schemas["Stage"];
export type StageProgress = Schemas["StageProgress"];
export type Step = Schemas["StepResult"];
export type StepCommand = Schemas["StepCommand"];
export type Token = Schemas["TokenInfo"];

export type Child = globalThis.Node | string | number | false | null | undefined | Child[];

/** Asks the API for a route after `/v1`. */
export type Get = (route: string) => Promise<any>;

export interface Page {
  root: HTMLElement;
  /** It comes when the page is left. */
  signal: AbortSignal;
  /** The node or the run in the address. */
  name: string;
  params: URLSearchParams;
  may: (need: "view" | "provision" | "operate" | "administer") => boolean;
}
