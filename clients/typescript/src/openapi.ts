// Generated from the OpenAPI document by generate.js.

/** The routes that take and give JSON. A `retryField` makes a write safe to send again. */
export const routes = {
    ListApprovals: {"method":"GET","path":"/v1/approvals"},
    GetCaller: {"method":"GET","path":"/v1/caller"},
    ListCalls: {"method":"GET","path":"/v1/calls"},
    OpenCall: {"method":"POST","path":"/v1/calls","retryField":"attempt"},
    GetCall: {"method":"GET","path":"/v1/calls/{job_id}"},
    FinishCall: {"method":"POST","path":"/v1/calls/{job_id}/finish","retryField":"key"},
    RenewCall: {"method":"POST","path":"/v1/calls/{job_id}/heartbeat","retryField":"key"},
    LeaveCall: {"method":"POST","path":"/v1/calls/{job_id}/leave","retryField":"key"},
    ListCapabilities: {"method":"GET","path":"/v1/capabilities"},
    DeclareCapability: {"method":"POST","path":"/v1/capabilities","retryField":"key"},
    GetCapability: {"method":"GET","path":"/v1/capabilities/{name}"},
    GetCheckpoint: {"method":"GET","path":"/v1/checkpoint"},
    GetConsistencyProof: {"method":"GET","path":"/v1/checkpoint/consistency"},
    VerifyCheckpoint: {"method":"GET","path":"/v1/checkpoint/verify"},
    ClaimJob: {"method":"POST","path":"/v1/claims","retryField":"key"},
    CommitCommands: {"method":"POST","path":"/v1/commits","retryField":"key"},
    EraseValues: {"method":"POST","path":"/v1/erasures","retryField":"key"},
    ListEvents: {"method":"GET","path":"/v1/events"},
    ListExperiments: {"method":"GET","path":"/v1/experiments"},
    GetExperiment: {"method":"GET","path":"/v1/experiments/{experiment_id}"},
    ListJobs: {"method":"GET","path":"/v1/jobs"},
    CreateJob: {"method":"POST","path":"/v1/jobs","retryField":"key"},
    GetContract: {"method":"GET","path":"/v1/jobs/{job_id}"},
    AnswerQuestion: {"method":"POST","path":"/v1/jobs/{job_id}/answer","retryField":"key"},
    ApproveJob: {"method":"POST","path":"/v1/jobs/{job_id}/approve","retryField":"key"},
    GetBlame: {"method":"GET","path":"/v1/jobs/{job_id}/blame"},
    CancelJob: {"method":"POST","path":"/v1/jobs/{job_id}/cancel","retryField":"key"},
    AppendChange: {"method":"POST","path":"/v1/jobs/{job_id}/changes","retryField":"key"},
    GetDiff: {"method":"GET","path":"/v1/jobs/{job_id}/diff"},
    FinishJob: {"method":"POST","path":"/v1/jobs/{job_id}/finish","retryField":"key"},
    Heartbeat: {"method":"POST","path":"/v1/jobs/{job_id}/heartbeat","retryField":"key"},
    QueueJob: {"method":"POST","path":"/v1/jobs/{job_id}/queue","retryField":"key"},
    GetReceipt: {"method":"GET","path":"/v1/jobs/{job_id}/receipt"},
    RejectJob: {"method":"POST","path":"/v1/jobs/{job_id}/reject","retryField":"key"},
    GetReview: {"method":"GET","path":"/v1/jobs/{job_id}/review"},
    RevokeApproval: {"method":"POST","path":"/v1/jobs/{job_id}/revoke","retryField":"key"},
    StartJob: {"method":"POST","path":"/v1/jobs/{job_id}/start","retryField":"key"},
    GetStatus: {"method":"GET","path":"/v1/jobs/{job_id}/status"},
    GetLogs: {"method":"GET","path":"/v1/logs/{id}"},
    AcceptMcpTools: {"method":"POST","path":"/v1/mcp-servers/{server}/accept","retryField":"key"},
    CheckMcpTools: {"method":"POST","path":"/v1/mcp-servers/{server}/check","retryField":"key"},
    ListMcpTools: {"method":"GET","path":"/v1/mcp-servers/{server}/tools"},
    GetPolicy: {"method":"GET","path":"/v1/policy"},
    SetPolicy: {"method":"PUT","path":"/v1/policy","retryField":"key"},
    PruneLedger: {"method":"POST","path":"/v1/prunings","retryField":"key"},
    ListQuestions: {"method":"GET","path":"/v1/questions"},
    ReplayCall: {"method":"POST","path":"/v1/replays","retryField":"key"},
    ListRuns: {"method":"GET","path":"/v1/runs"},
    StartRun: {"method":"POST","path":"/v1/runs","retryField":"key"},
    GetRun: {"method":"GET","path":"/v1/runs/{run_id}"},
    CancelRun: {"method":"POST","path":"/v1/runs/{run_id}/cancel","retryField":"key"},
    ForkRun: {"method":"POST","path":"/v1/runs/{run_id}/fork","retryField":"key"},
    ReplayRun: {"method":"POST","path":"/v1/runs/{run_id}/replay","retryField":"key"},
    AwaitRun: {"method":"GET","path":"/v1/runs/{run_id}/result"},
    ResumeRun: {"method":"POST","path":"/v1/runs/{run_id}/resume","retryField":"key"},
    SignalRun: {"method":"POST","path":"/v1/runs/{run_id}/signal","retryField":"key"},
    GetRunView: {"method":"GET","path":"/v1/runs/{run_id}/view"},
    SearchLedger: {"method":"GET","path":"/v1/search"},
    ListTokens: {"method":"GET","path":"/v1/tokens"},
    CreateToken: {"method":"POST","path":"/v1/tokens","retryField":"key"},
    RevokeToken: {"method":"POST","path":"/v1/tokens/{token_id}/revoke","retryField":"key"},
    GetTrace: {"method":"GET","path":"/v1/trace"},
    GetUsage: {"method":"GET","path":"/v1/usage"},
    VerifyLedger: {"method":"GET","path":"/v1/verify"},
    ListWorkflows: {"method":"GET","path":"/v1/workflows"},
    DeclareWorkflow: {"method":"POST","path":"/v1/workflows","retryField":"key"},
    GetWorkflow: {"method":"GET","path":"/v1/workflows/{name}"},
} as const;

export interface components {
    schemas: {
        /** @description An event that wrote a covered field. */
        Amendment: {
            /** @description There were too many leaves to list, so `paths` holds their ancestors. */
            abridged?: boolean;
            actor: string;
            /** @description The job's approval, if the event set it. */
            approval?: components["schemas"]["ApprovalState"] | null;
            at: components["schemas"]["Time"];
            authenticated: boolean;
            /** @description Who made the job, if it is a tool call by an agent that runs elsewhere. */
            caller?: string | null;
            /** @description A field that approval covers changed. */
            covered?: boolean;
            /**
             * @description What it changed. `null` if it is the comparison's only edit, or if the edits are too large to compare
             *     one by one.
             */
            differences?: components["schemas"]["UnifiedDiff"][] | null;
            /** @description With `approval`: when that state expires, if it does. */
            due?: components["schemas"]["Time"] | null;
            /**
             * Format: uint64
             * @description Marks the last event of a commit, and gives the last position that was synced before it was written.
             */
            end?: number | null;
            /** @description The positions of the small artifacts that an erasure takes with it. */
            erases?: number[];
            /**
             * Format: uint64
             * @description The revision that the actor had read.
             */
            expected_revision?: number | null;
            /** @description The request's idempotency key. */
            key?: string | null;
            layer: string;
            /** @description The leaves that changed. */
            paths?: string[];
            /** @description The job's phase, if the event set it. */
            phase?: components["schemas"]["Phase"] | null;
            /**
             * Format: uint64
             * @description The event's place in the log, from 1 and without gaps.
             */
            position: number;
            /** @description The erasure is part of a pruning, so its job, or its run with its jobs, leaves the lists. */
            pruned?: boolean;
            reason: string;
            /**
             * Format: uint64
             * @description The revision after the event.
             */
            revision?: number | null;
            /** @description The run that the event's job belongs to. */
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description The run's state, if the event set it. */
            state?: components["schemas"]["RunState"] | null;
            stream: components["schemas"]["Stream"];
            /** @description What an erasure keeps of the values that it removes. */
            summary?: components["schemas"]["ErasureSummary"] | null;
            /** @description With `approval`: what the job's approval must meet, if a rule says. */
            terms?: components["schemas"]["Terms"] | null;
            type: components["schemas"]["EventType"];
        };
        /** @description A file that an answer comes with. */
        AnswerFile: {
            path: string;
            /** @description The input at the same path. It stands unless the answer brings another. */
            start?: components["schemas"]["FileRef"] | null;
        };
        /** @description The state of a job's approval, and who brought it about. */
        Approval: {
            actor?: string | null;
            /** @description When the wait for a decision, or a valid approval, expires. */
            due?: components["schemas"]["Time"] | null;
            /** @description Under `terms`, the approvals that count towards them, oldest first. */
            given?: components["schemas"]["GivenApproval"][];
            reason?: string | null;
            state: components["schemas"]["ApprovalState"];
            /** @description What the approval must meet, if that is more than one approver's word at any time. */
            terms?: components["schemas"]["Terms"] | null;
        };
        /** @description One page of the jobs that wait for an approval. */
        ApprovalPage: {
            jobs: components["schemas"]["Unapproved"][];
            /**
             * Format: uint64
             * @description If there are more: the `before` of the next page.
             */
            next?: number | null;
        };
        /** @description Which jobs need an approval, and who may give it. */
        ApprovalPolicy: {
            /** @description The only actors who may approve, reject or revoke. Without it, every approver may. It cannot be empty. */
            approvers?: string[];
            /**
             * @description Whether a job outside a run needs approval if its capability does not say, or is not declared.
             * @default required
             */
            default?: components["schemas"]["Requirement"];
            /**
             * @description Whether to refuse an approval from someone who wrote a covered field, or started the job's run.
             *     Without it, that is refused to every token but an admin's.
             */
            separate?: boolean | null;
        };
        /** @description When a job needs an approval, and on what terms. */
        ApprovalRule: {
            /**
             * Format: uint32
             * @description How many different actors must approve. By default, one.
             */
            count?: number;
            /** @description Only the role `approver:GROUP` decides. */
            group?: string;
            /** @description The rule applies when this holds, or cannot be evaluated. It sees the job's `inputs`, and its `capability`'s name. */
            if?: components["schemas"]["Expr"];
            /** @description The job must start within this time of its approval, or be approved again. */
            valid_for?: components["schemas"]["Span"];
            /** @description With no decision in this time, the job is rejected as expired. */
            within?: components["schemas"]["Span"];
        };
        /**
         * @description Whether a job needs an approval, and what has become of it.
         * @enum {string}
         */
        ApprovalState: "not_required" | "pending" | "valid" | "stale" | "rejected" | "revoked";
        /** @description Values by JSON Pointer. Missing parents are made as objects. */
        Assignments: {
            [key: string]: unknown;
        } | [
            string,
            unknown
        ][];
        /** @description One job of a run. */
        Attempt: {
            approval: components["schemas"]["ApprovalState"];
            /**
             * Format: double
             * @description In US dollars.
             */
            cost?: number | null;
            created_at: components["schemas"]["Time"];
            ended_at?: components["schemas"]["Time"] | null;
            /** @description The tokens, and so their cost, are estimated. */
            estimated?: boolean;
            /** @description Why its step failed on it, such as a gate that its output did not pass. */
            failure?: string | null;
            /**
             * Format: uint
             * @description The `index` of its item in a `for_each`, or 0.
             */
            item: number;
            job_id: components["schemas"]["Id"];
            model?: string | null;
            /** @description What it is in the conversation of a step with tools. */
            part?: components["schemas"]["ConversationPart"] | null;
            phase: components["schemas"]["Phase"];
            /**
             * Format: uint32
             * @description From 1. Each rework of the run begins another round.
             * @default 0
             */
            round?: number;
            started_at?: components["schemas"]["Time"] | null;
            step: string;
            /** Format: uint64 */
            tokens?: number | null;
            /**
             * Format: uint32
             * @description From 1, for a job of a step that repeats or is in a workflow that does.
             */
            turn?: number | null;
        };
        /** @description An approval or a start, with the contract as it stood then. */
        Attested: {
            actor: string;
            at: components["schemas"]["Time"];
            authenticated: boolean;
            contract: unknown;
            /** Format: uint64 */
            position: number;
            reason: string;
            /** Format: uint64 */
            revision: number;
        };
        /** @description What a comparison starts from. */
        Baseline: ("approved" | "rejected" | "revoked") | "written" | "replaced" | "shown";
        /** @description A field, and the change that last set it. */
        Blame: {
            actor: string;
            at: components["schemas"]["Time"];
            /** @description Whether an approval covers the field. */
            covered: boolean;
            /** @description The job's creator left the field out, and it holds the default of this capability. */
            default_of?: components["schemas"]["Pin"] | null;
            layer: string;
            /** @description The layer that owns the field. At creation, another may have left a placeholder there. */
            owner?: string | null;
            path: string;
            /** Format: uint64 */
            position: number;
            reason: string;
            /** Format: uint64 */
            revision: number;
            value: unknown;
        };
        /** @description What a run's jobs may spend. */
        Budget: {
            /** Format: uint64 */
            tokens?: number | null;
            /**
             * Format: double
             * @description US dollars.
             */
            usd?: number | null;
        };
        /** @description A tool call, as its caller sees it. */
        Call: {
            /** @description The inputs are not those that were asked for: someone has amended them, or defaults were filled in. */
            amended?: boolean;
            /** @description The same as an object, for a caller who sent one. */
            inputs?: {
                [key: string]: unknown;
            } | null;
            /** @description The inputs to work on, as JSON text with every digit of every number. */
            inputs_json: string;
            job_id: components["schemas"]["Id"];
            /** @description Another tool of its session made it. */
            nested?: boolean;
            /** @description What the tool returned, as JSON text. */
            output_json?: string | null;
            /**
             * Format: uint64
             * @description The position of its first event, by which calls are ordered.
             */
            position: number;
            /** @description Why it was refused, failed or has no known outcome. */
            reason?: string | null;
            session?: components["schemas"]["Id"] | null;
            state: components["schemas"]["CallState"];
            /** @description Empty if the call was erased, as its inputs are. */
            tool: string;
        };
        /** @description One page of the list of calls. */
        CallPage: {
            calls: components["schemas"]["Call"][];
            /** @description If they were asked for: by each tool's name, the JSON text of the last definition that this page's calls pin. */
            definitions?: {
                [key: string]: string;
            };
            /**
             * Format: uint64
             * @description If there are more: the `after` of the next page.
             */
            next?: number | null;
        };
        /** @description Where a call stands. Only `started` tells its caller to do the work. */
        CallState: ("succeeded" | "failed") | "waiting" | "started" | "in_progress" | "refused" | "unknown";
        /** @description Whom the ledger takes the sender of a request to be. */
        Caller: {
            actor: string;
            /** @description Null for someone with direct access, who may act in any role. */
            roles?: string[] | null;
        };
        /**
         * @description A capability as the ledger pins it. Its digest covers every field, so a field added later must
         *     be left out of the JSON while it has its default.
         */
        Capability: {
            /** @description The host's name for the coding agent that is given `prompt`, in place of a model. */
            agent?: string | null;
            approval?: components["schemas"]["Requirement"] | null;
            /** @description The text of a Jinja template: a question for a person. */
            ask?: string | null;
            assets?: components["schemas"]["FileRef"][];
            /** @description The output of a question, or of a wait for a signal, whose `timeout` has passed. */
            default?: unknown;
            description?: string | null;
            env?: {
                [key: string]: components["schemas"]["Env"];
            };
            /** @description The schemas that some of `files`, which hold JSON or YAML, must fit, by name. */
            file_schemas?: {
                [key: string]: components["schemas"]["Schema"];
            };
            /** @description The files or folders that a job produces: their paths in its folder, by name. */
            files?: {
                [key: string]: string;
            };
            input?: components["schemas"]["Schema"] | null;
            /** @description The tool of an MCP server that does the work. */
            mcp?: components["schemas"]["McpTool"] | null;
            /** @default  */
            name?: string;
            /** @description `false` takes the network away from a command. */
            network?: boolean | null;
            output?: components["schemas"]["Schema"] | null;
            /** @description The text of a Jinja template, for a model. */
            prompt?: string | null;
            /** @description The files and folders of the workspace that a command may read, besides its `workdir` and `write_scope`. */
            read_scope?: string[];
            /** @description The paths of tool reports to read into the output. */
            reports?: {
                cobertura?: components["schemas"]["ReportPaths"];
                jacoco?: components["schemas"]["ReportPaths"];
                junit?: components["schemas"]["ReportPaths"];
                lcov?: components["schemas"]["ReportPaths"];
                sarif?: components["schemas"]["ReportPaths"];
            };
            retry?: components["schemas"]["Retry"] | null;
            run?: components["schemas"]["Program"] | null;
            /** @description The text of a Jinja template: the system prompt that goes with `prompt`. */
            system?: string | null;
            timeout?: components["schemas"]["Span"] | null;
            wait?: components["schemas"]["Wait"] | null;
            workdir?: string | null;
            /** @description The queue that outside workers claim from, or the name of a registered function. */
            worker?: string | null;
            write_scope?: string[];
        };
        /** @description One RFC 6902 operation. */
        Change: {
            op: components["schemas"]["Op"];
            path: string;
            value?: unknown;
        };
        /** @description A ledger's history up to one commit, in a few bytes. Erasure does not change it. */
        Checkpoint: {
            ledger_id: string;
            /** @description The root of the Merkle tree over their hashes. */
            root: components["schemas"]["Digest"];
            /**
             * Format: uint64
             * @description The number of events.
             */
            size: number;
        };
        /** @description A job that a worker holds. */
        Claim: {
            /** @description The contract as its start pinned it. */
            contract: unknown;
            /**
             * @description Every file and link of the job's folder, with the assets under `.assets`. A folder is listed only if
             *     empty.
             */
            files?: components["schemas"]["FileRef"][];
            /** @description If the job has files: its inputs, with each file's path in the job's folder. */
            inputs?: {
                [key: string]: unknown;
            } | null;
            job_id: components["schemas"]["Id"];
            /** @description The same for a job and for those that replace it, for making side effects idempotent. */
            key: string;
            /**
             * @description The path or glob of each tool report that the job must write, by the name of the log that it comes
             *     back as. The files of a glob come back as `NAME.1`, `NAME.2` and so on.
             */
            reports?: {
                [key: string]: string;
            };
        };
        /** @description The reply to a claim. */
        Claimed: {
            /** @description Null if no job came in time. */
            claim?: components["schemas"]["Claim"] | null;
        };
        /** @description What a receipt shows. */
        Claims: {
            /** @description The last approval. */
            approval: components["schemas"]["Attested"];
            /** @description The declaration that the contracts pin by its digest, and so what the job ran. A mere label has none. */
            capability?: unknown;
            /** @description Under `terms`, the other actors' approvals of the same covered fields, oldest first. */
            earlier_approvals?: components["schemas"]["Attested"][];
            job_id: components["schemas"]["Id"];
            ledger_id: string;
            /** @description The approval rules of that declaration, or else of the policy. */
            rule?: components["schemas"]["Requirement"] | null;
            start: components["schemas"]["Attested"];
            /** @description What the rules that applied to this job came to. The approvals and the start met these. */
            terms?: components["schemas"]["Terms"] | null;
            /** @description The fields that differ between the two contracts. Approval covers none of them. */
            uncovered_changes: string[];
        };
        /** @description The stable name of an error. */
        Code: "bad-input" | "bad-syntax" | "bad-encoding" | "unsafe-integer" | "bad-pointer" | "bad-patch" | "bad-schema" | "schema-violation" | "too-large" | "bad-id" | "blank-reason" | "bad-policy" | "bad-capability" | "unknown-layer" | "unknown-job" | "unknown-revision" | "unknown-capability" | "revision-conflict" | "not-owner" | "wrong-layer" | "missing-role" | "not-approver" | "own-work" | "already-approved" | "already-exists" | "wrong-phase" | "sealed" | "not-approved" | "overrule-needed" | "needs-unmet" | "key-reused" | "erased" | "no-ledger" | "unknown-artifact" | "busy" | "io" | "outcome-unknown" | "damaged" | "lost-events" | "ledger-moved" | "unknown-format" | "history-changed" | "bad-signature" | "bad-receipt" | "bad-workflow" | "bad-expression" | "expression-failed" | "unknown-run" | "run-held" | "run-closed" | "run-differs" | "budget-spent" | "unknown-step" | "unknown-signal" | "not-granted" | "cannot-confine" | "missing-variable" | "no-repository" | "git-failed" | "bad-model" | "unknown-model" | "unknown-agent" | "bad-prompt" | "model-failed" | "unknown-experiment" | "unknown-mcp-server" | "mcp-failed" | "not-holder" | "lease-lost" | "replay-differs" | "unknown-token" | "unknown-workflow" | "unknown-route" | "wrong-method" | "too-slow" | "unauthenticated" | "cross-origin" | "unreachable";
        /** @description Where each job stands after a commit. */
        CommitWritten: {
            /** @description One for each command, in order. */
            results: components["schemas"]["JobWritten"][];
        };
        /** @description Whether two lineups' success rates can be told apart. */
        Comparison: {
            /** @description The p-value is below 0.05 divided by the number of pairs. */
            distinguishable: boolean;
            /** @description The lineup with the higher rate, then the other. */
            lineups: [
                string,
                string
            ];
            /**
             * Format: double
             * @description Fisher's exact test, two-sided.
             */
            p_value: number;
            /**
             * Format: uint
             * @description The runs of each that would tell them apart if their rates held, where 200 would do.
             */
            runs_needed?: number | null;
        };
        /**
         * @description The proof that a later checkpoint extends an earlier one. It needs no signature, since it is checked against
         *     two checkpoints that have one.
         */
        ConsistencyProof: {
            earlier: components["schemas"]["Checkpoint"];
            later: components["schemas"]["Checkpoint"];
            /** @description The consistency path of RFC 9162, section 2.1.4. */
            proof: components["schemas"]["Digest"][];
        };
        /** @description An event's values. The event's type says which variant it has. */
        Content: null | {
            /** Format: uint32 */
            format: number;
            ledger_id: string;
        } | {
            policy: components["schemas"]["Policy"];
            /** @description Always true: `approval` holds only the keys that were set. Release 0.1 filled in the others. */
            sparse: boolean;
        } | {
            capability: components["schemas"]["Capability"];
            listed: boolean;
            pin: components["schemas"]["Pin"];
        } | {
            name: string;
            sha256: components["schemas"]["Digest"];
            workflow: unknown;
        } | {
            token: components["schemas"]["Token"];
        } | {
            token_id: string;
        } | {
            base64?: string | null;
            sha256: components["schemas"]["Digest"];
            text?: string | null;
        } | {
            contract: unknown;
            /** @description The pointers of the inputs that were left out, and took the capability's default. */
            defaulted?: string[];
            /** Format: uint64 */
            policy: number;
        } | {
            patch: components["schemas"]["Change"][];
        } | {
            sha256: components["schemas"]["Digest"];
        } | {
            outcome: components["schemas"]["Outcome"];
            sha256: components["schemas"]["Digest"];
        } | {
            failure: components["schemas"]["Failure"];
        } | unknown | {
            artifacts: components["schemas"]["Digest"][];
        } | {
            /** Format: uint64 */
            position: number;
            receiver: string;
        };
        /** @description What a job is in the conversation of a step with tools. */
        ConversationPart: {
            /** Format: uint32 */
            turn: number;
        } | {
            call: {
                /** Format: uint */
                index: number;
                tool: string;
                /** Format: uint32 */
                turn: number;
            };
        };
        /** @description A capability that has been declared, and the pin that its name now means. */
        Declared: {
            name: string;
            pin: components["schemas"]["Pin"];
            /**
             * Format: uint64
             * @description The position of its event, or else of the log's last.
             */
            position: number;
            /** @description False if the request changed nothing, and so recorded nothing. */
            recorded: boolean;
        };
        /** @description A workflow that can now be started by its name. */
        DeclaredWorkflow: {
            name: string;
            /**
             * Format: uint64
             * @description The position of its event, or else of the log's last.
             */
            position: number;
            /** @description False if the request changed nothing, and so recorded nothing. */
            recorded: boolean;
        };
        /**
         * @description A workflow as it was written, with the files that it names. Whoever receives it checks it, and
         *     reads no file of their own for it.
         */
        Definition: {
            /** @description Its stored assets, by path. */
            assets?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            /** @description The text of its capabilities, prompts and schemas, by path. */
            files?: {
                [key: string]: string;
            };
            /** @description That file's path. The other paths lead from the same folder as this one. */
            path?: string | null;
            /** @description The text of the workflow file, in YAML or JSON. */
            source: string;
        };
        /** @description The steps of a workflow and the edges between them. */
        Diagram: {
            edges: components["schemas"]["DiagramEdge"][];
            name: string;
            nodes: components["schemas"]["DiagramNode"][];
        };
        /** @description An edge in the direction that the work moves. */
        DiagramEdge: {
            from: string;
            /** @description The route's condition. */
            if?: string | null;
            kind: components["schemas"]["EdgeKind"];
            /**
             * Format: uint32
             * @description The route's own limit, or the most turns of a `repeat`.
             */
            max?: number | null;
            to: string;
        };
        /** @description One box of a diagram. */
        DiagramNode: {
            /** @description Whether it is a step of `finally`. */
            finally?: boolean;
            gate: boolean;
            /** @description Absent for a step that does its own work, or is only a gate. */
            kind?: components["schemas"]["NodeKind"] | null;
            name: string;
            /** @description What else sets the step apart, such as `approval` or its `if`. */
            notes: string[];
            /** @description The step that includes this one's workflow. */
            within?: string | null;
        };
        Digest: string;
        /** @description What a report of usage can be grouped by. */
        Dimension: ("workflow" | "model" | "actor" | "session" | "day" | "month") | "capability" | "version";
        /** @description A decision or a contract that differs from the record. */
        Divergence: {
            message: string;
            /**
             * Format: uint64
             * @description The position of the event that holds the record.
             */
            position: number;
            /** @description `null` if the record has nothing there. */
            recorded: unknown;
            /** @description `null` if the replay decided nothing there. */
            replayed: unknown;
            step?: string | null;
        };
        /**
         * @description The key that an edge comes from.
         * @enum {string}
         */
        EdgeKind: "needs" | "needs_any" | "rework" | "call" | "repeat" | "includes";
        /** @description Where an environment variable's value comes from. */
        Env: string | {
            from: string;
        };
        /** @description Who did what, where, when and why. */
        Envelope: {
            /** @description There were too many leaves to list, so `paths` holds their ancestors. */
            abridged?: boolean;
            actor: string;
            /** @description The job's approval, if the event set it. */
            approval?: components["schemas"]["ApprovalState"] | null;
            at: components["schemas"]["Time"];
            authenticated: boolean;
            /** @description Who made the job, if it is a tool call by an agent that runs elsewhere. */
            caller?: string | null;
            /** @description A field that approval covers changed. */
            covered?: boolean;
            /** @description With `approval`: when that state expires, if it does. */
            due?: components["schemas"]["Time"] | null;
            /**
             * Format: uint64
             * @description Marks the last event of a commit, and gives the last position that was synced before it was written.
             */
            end?: number | null;
            /** @description The positions of the small artifacts that an erasure takes with it. */
            erases?: number[];
            /**
             * Format: uint64
             * @description The revision that the actor had read.
             */
            expected_revision?: number | null;
            /** @description The request's idempotency key. */
            key?: string | null;
            layer: string;
            /** @description The leaves that changed. */
            paths?: string[];
            /** @description The job's phase, if the event set it. */
            phase?: components["schemas"]["Phase"] | null;
            /**
             * Format: uint64
             * @description The event's place in the log, from 1 and without gaps.
             */
            position: number;
            /** @description The erasure is part of a pruning, so its job, or its run with its jobs, leaves the lists. */
            pruned?: boolean;
            reason: string;
            /**
             * Format: uint64
             * @description The revision after the event.
             */
            revision?: number | null;
            /** @description The run that the event's job belongs to. */
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description The run's state, if the event set it. */
            state?: components["schemas"]["RunState"] | null;
            stream: components["schemas"]["Stream"];
            /** @description What an erasure keeps of the values that it removes. */
            summary?: components["schemas"]["ErasureSummary"] | null;
            /** @description With `approval`: what the job's approval must meet, if a rule says. */
            terms?: components["schemas"]["Terms"] | null;
            type: components["schemas"]["EventType"];
        };
        /** @description One erased job. */
        ErasedJob: {
            /**
             * Format: uint64
             * @description The position of its `created` event.
             */
            position: number;
            spent?: components["schemas"]["Spend"];
        };
        /** @description The erased jobs that had one capability and one model. */
        ErasedWork: {
            capability?: string | null;
            jobs: components["schemas"]["ErasedJob"][];
            model?: string | null;
        };
        /** @description What an erasure removed. Erasing again removes nothing more. */
        Erasure: {
            /** Format: uint64 */
            artifacts: number;
            /**
             * Format: uint64
             * @description The artifacts that stay because another job, run or capability holds them.
             */
            artifacts_kept: number;
            /**
             * Format: uint64
             * @description The events that lost their content.
             */
            events: number;
            id: components["schemas"]["Id"];
            /**
             * Format: uint64
             * @description The position of the erasure's own event.
             */
            position: number;
            /** @description The run that an erased job belongs to, whose own events and other jobs keep their values. */
            run_id?: components["schemas"]["Id"] | null;
            /**
             * Format: uint64
             * @description The artifacts that no event names, and that stay.
             */
            strays_kept: number;
        };
        /** @description What reports of usage need from an erased job or run, beyond its events' envelopes. */
        ErasureSummary: {
            /** @description What an erased run recorded for cancelled jobs, beyond what their contracts said. */
            spent?: components["schemas"]["Spend"];
            /** @description Every erased job. */
            work?: components["schemas"]["ErasedWork"][];
            /** @description The name of an erased run's workflow. */
            workflow?: string | null;
        };
        /** @description What went wrong, and what to do next. Programs match on [`Error::code`]. */
        Error: components["schemas"]["ErrorBody"];
        ErrorBody: {
            code: components["schemas"]["Code"];
            hint: string;
            message: string;
        } & {
            [key: string]: unknown;
        };
        /** @description One line of the log. */
        Event: {
            /** @description There were too many leaves to list, so `paths` holds their ancestors. */
            abridged?: boolean;
            actor: string;
            /** @description The job's approval, if the event set it. */
            approval?: components["schemas"]["ApprovalState"] | null;
            at: components["schemas"]["Time"];
            authenticated: boolean;
            /** @description Who made the job, if it is a tool call by an agent that runs elsewhere. */
            caller?: string | null;
            content?: components["schemas"]["Content"];
            /** @description A field that approval covers changed. */
            covered?: boolean;
            /** @description With `approval`: when that state expires, if it does. */
            due?: components["schemas"]["Time"] | null;
            /**
             * Format: uint64
             * @description Marks the last event of a commit, and gives the last position that was synced before it was written.
             */
            end?: number | null;
            /** @description The content was erased. */
            erased?: boolean;
            /** @description The positions of the small artifacts that an erasure takes with it. */
            erases?: number[];
            /**
             * Format: uint64
             * @description The revision that the actor had read.
             */
            expected_revision?: number | null;
            /** @description The chain's hash up to and including this event. */
            hash: components["schemas"]["Digest"];
            /** @description The job that the event is about. */
            job_id?: components["schemas"]["Id"] | null;
            /** @description The request's idempotency key. */
            key?: string | null;
            layer: string;
            /** @description The leaves that changed. */
            paths?: string[];
            /** @description The job's phase, if the event set it. */
            phase?: components["schemas"]["Phase"] | null;
            /**
             * Format: uint64
             * @description The event's place in the log, from 1 and without gaps.
             */
            position: number;
            /** @description The erasure is part of a pruning, so its job, or its run with its jobs, leaves the lists. */
            pruned?: boolean;
            reason: string;
            /**
             * Format: uint64
             * @description The revision after the event.
             */
            revision?: number | null;
            /** @description The run that the event's job belongs to. */
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description The run's state, if the event set it. */
            state?: components["schemas"]["RunState"] | null;
            stream: components["schemas"]["Stream"];
            /** @description What an erasure keeps of the values that it removes. */
            summary?: components["schemas"]["ErasureSummary"] | null;
            /** @description With `approval`: what the job's approval must meet, if a rule says. */
            terms?: components["schemas"]["Terms"] | null;
            type: components["schemas"]["EventType"];
        };
        /**
         * @description What an event records.
         * @enum {string}
         */
        EventType: "ledger_created" | "policy_set" | "capability_declared" | "workflow_declared" | "token_created" | "token_revoked" | "artifact_stored" | "created" | "changed" | "approved" | "rejected" | "revoked" | "queued" | "started" | "finished" | "cancelled" | "run_started" | "run_decided" | "erased" | "notified" | "expired";
        Evidence: {
            /** @description The job's policy, unless it is the default one, then its creation, the approvals that counted, and its start. */
            events: components["schemas"]["ProvenLine"][];
            /** @description The JSON text of those events' large values. */
            large: {
                [key: string]: string;
            };
        };
        /** @description One page of the list of experiments. */
        ExperimentPage: {
            experiments: components["schemas"]["Heading"][];
            /**
             * Format: uint64
             * @description If there may be more: the `before` of the next page.
             */
            next?: number | null;
        };
        /** @description A CEL expression. */
        Expr: string;
        /** @description Why a job failed. */
        Failure: {
            /** @description The end of the job's log, as feedback for whoever redoes the work. */
            log?: string;
            /** @description The machinery failed rather than the work: a missing program, an outage, a spent budget. */
            machinery?: boolean;
            /** @default  */
            message?: string;
        };
        /** @description Who owns a field, and whether an approval covers it. */
        Field: {
            /**
             * @description Whether an approval covers the field.
             * @default true
             */
            approval?: boolean;
            owner: string;
        };
        /** @description A part of a contract that differs between two points. An absent side has no value there. */
        FieldChange: {
            after?: unknown;
            before?: unknown;
            path: string;
        };
        /** @description What a reference stands for. */
        FileKind: ("file" | "executable" | "folder") | "link";
        /** @description A file or folder by content. `path` is where it appears in a job's folder. */
        FileRef: {
            path: string;
            /** @description The digest of a file's bytes, or of a folder's manifest. */
            sha256: components["schemas"]["Digest"];
            /**
             * Format: uint64
             * @description The bytes in the file, or in all of the folder's files.
             */
            size?: number | null;
            type?: components["schemas"]["FileKind"];
        };
        /** @description Which events to return. Every part that is given must match. */
        Filter: {
            /** @default null */
            actor?: string | null;
            /**
             * Format: uint64
             * @description After this position.
             * @default null
             */
            after?: number | null;
            /**
             * Format: uint64
             * @description Before this position.
             * @default null
             */
            before?: number | null;
            /**
             * @description A JSON Pointer: the events that changed this field or anything beneath it.
             * @default null
             */
            field?: string | null;
            /**
             * @description A job, or a run with all of its jobs.
             * @default null
             */
            id?: components["schemas"]["Id"] | null;
            /** @default null */
            layer?: string | null;
            /**
             * Format: uint
             * @description Without a limit, every match is returned.
             * @default null
             */
            limit?: number | null;
            /** @default false */
            newest_first?: boolean;
            /**
             * @description The calls of one conversation.
             * @default null
             */
            session?: components["schemas"]["Id"] | null;
            /**
             * @description From the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default.
             * @default null
             */
            since?: string | null;
            /** @default null */
            type?: components["schemas"]["EventType"] | null;
            /**
             * @description Up to the end of this date or time: the whole day, minute or second that is written.
             * @default null
             */
            until?: string | null;
        };
        /** @description Ends a started job, with what it produced. */
        FinishJob: {
            /** @description The job failed. Without a `failure`, the reason is its message. */
            failed?: boolean;
            failure?: components["schemas"]["Failure"] | null;
            /** @description Stored files that the job produced, by name. */
            files?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Stored logs of the work, by name. */
            logs?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            output?: unknown;
            /** @description Why, for whoever audits this later. */
            reason: string;
        };
        /** @description How often a gate had passed when its run ended. */
        GateRate: {
            /** Format: uint */
            failed: number;
            /** Format: uint */
            not_reached: number;
            /** Format: uint */
            passed: number;
            /**
             * Format: double
             * @description `passed` over all three, from 0 to 1.
             */
            rate?: number | null;
        };
        /** @description One condition of a gate, in one round. */
        GateReading: {
            condition: string;
            /** @description The job whose output was judged, if the step has one. */
            job_id?: components["schemas"]["Id"] | null;
            name: string;
            passed: boolean;
            /** @description The short values that the condition read, by their paths. */
            values: {
                [key: string]: unknown;
            };
        };
        /** @description How a step's gates were judged, round by round. */
        GateRounds: {
            /**
             * Format: uint
             * @description The number of the first of `rounds`, which are the latest 12.
             */
            first: number;
            rounds: components["schemas"]["GateReading"][][];
        };
        /** @description One condition of a step's gate. */
        GateStatus: {
            name: string;
            /** @description `null` while the step has no result. */
            passed?: boolean | null;
            /** Format: double */
            weight: number;
        };
        /** @description One actor's approval of the covered fields as they stand. */
        GivenApproval: {
            actor: string;
            /**
             * Format: uint64
             * @description The position of its event, and so of its snapshot.
             */
            position: number;
        };
        /** @description What an experiment's first runs say about it. */
        Heading: {
            experiment_id: components["schemas"]["Id"];
            lineups: string[];
            started_at: components["schemas"]["Time"];
            workflow: string;
        };
        /** @description One place where the text stands. */
        Hit: {
            at: components["schemas"]["Time"];
            job_id?: components["schemas"]["Id"] | null;
            kind: components["schemas"]["HitKind"];
            /**
             * Format: uint64
             * @description The line within that file, from 1.
             */
            line?: number | null;
            /** @description For a file or a log: its path. */
            path?: string | null;
            /** @description For a value or a file: its JSON Pointer within the contract, the outcome, the run's record or the declaration. */
            pointer?: string | null;
            /**
             * Format: uint64
             * @description The position of the event that holds the text, or names the file.
             */
            position: number;
            /** @description The run that the event is about, or whose job it is about. */
            run_id?: components["schemas"]["Id"] | null;
            sha256?: components["schemas"]["Digest"] | null;
            /** @description The match, with some of the text around it. */
            text: string;
        };
        /**
         * @description What a hit is in.
         * @enum {string}
         */
        HitKind: "id" | "reason" | "value" | "log" | "file";
        /** @description Some of the hits of a search, newest first. */
        HitPage: {
            hits: components["schemas"]["Hit"][];
            /**
             * Format: uint64
             * @description Unless the search has reached the first event: the `before` that goes on with it, even if there are no hits.
             */
            next?: number | null;
        };
        Id: string;
        /** @description One command of a commit. Its `type` says which. */
        JobCommand: {
            /** @description A declared capability's name, or a label for someone else's runner. */
            capability?: string | null;
            contract?: {
                [key: string]: unknown;
            } | null;
            inputs?: {
                [key: string]: unknown;
            } | null;
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /** @constant */
            type: "create";
        } | {
            /** @description The whole contract, edited. */
            contract?: {
                [key: string]: unknown;
            } | null;
            /**
             * Format: uint64
             * @description The revision that the caller read.
             */
            expected_revision: number;
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description The layer that makes the change. It must own every field that differs. */
            layer: string;
            /** @description An RFC 7396 merge patch. */
            merge?: {
                [key: string]: unknown;
            } | null;
            /** @description An RFC 6902 patch. */
            patch?: {
                [key: string]: unknown;
            }[] | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            set?: components["schemas"]["Assignments"] | null;
            /** @constant */
            type: "append";
            /** @description JSON Pointers to remove, if they are there. */
            unset?: string[] | null;
        } | {
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Approves although the same fields were rejected, or their approval revoked. */
            overrule?: boolean;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /**
             * Format: uint64
             * @description The revision that the approver read.
             */
            revision: number;
            /** @constant */
            type: "approve";
        } | {
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /**
             * Format: uint64
             * @description The revision that the approver read.
             */
            revision: number;
            /** @constant */
            type: "reject";
        } | {
            /**
             * Format: uint64
             * @description The `position` of the approval's snapshot. With it, a later approval is not revoked unread.
             */
            approval?: number | null;
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /** @constant */
            type: "revoke";
        } | {
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /** @constant */
            type: "queue";
        } | {
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /**
             * Format: uint64
             * @description The revision that the caller read.
             */
            revision: number;
            /** @constant */
            type: "start";
        } | {
            /** @description The job failed. Without a `failure`, the reason is its message. */
            failed?: boolean;
            failure?: components["schemas"]["Failure"] | null;
            /** @description Stored files that the job produced, by name. */
            files?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Stored logs of the work, by name. */
            logs?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            output?: unknown;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /** @constant */
            type: "finish";
        } | {
            job_id: components["schemas"]["Id"];
            /** @description An idempotency key, which makes the request safe to repeat. */
            key?: string | null;
            /** @description Why, for whoever audits this later. */
            reason: string;
            /** @constant */
            type: "cancel";
        };
        /** @description The fields that differ between two revisions. */
        JobDiff: {
            /** @description The job that `from_revision` belongs to, if it is another. */
            against?: components["schemas"]["Id"] | null;
            changes: components["schemas"]["FieldChange"][];
            /** Format: uint64 */
            from_revision: number;
            job_id: components["schemas"]["Id"];
            /** Format: uint64 */
            to_revision: number;
        };
        /** @description One page of the list of jobs. */
        JobPage: {
            jobs: components["schemas"]["ListedJob"][];
            /**
             * Format: uint64
             * @description If there are more: the `after` of the next page or, newest first, its `before`.
             */
            next?: number | null;
        };
        /** @description Where a job stands and, once it has finished, what it produced. */
        JobStatus: {
            approval: components["schemas"]["Approval"];
            /** @description Who made the job, if it is a tool call by an agent that runs elsewhere. */
            caller?: string | null;
            /** Format: uint64 */
            contract_revision: number;
            created_at: components["schemas"]["Time"];
            erased?: boolean;
            job_id: components["schemas"]["Id"];
            outcome?: components["schemas"]["Outcome"] | null;
            phase: components["schemas"]["Phase"];
            /**
             * Format: uint64
             * @description The position of the job's last event.
             */
            position: number;
            /** @description In the present status of a job that has asked a person something. */
            question?: components["schemas"]["Question"] | null;
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description Oldest first. */
            snapshots: components["schemas"]["Snapshot"][];
            /**
             * @description In the present status of a job that has yet to start: the phase of each need that has not
             *     succeeded, or `null` if there is no such job.
             */
            unmet_needs?: {
                [key: string]: components["schemas"]["Phase"] | null;
            };
            updated_at: components["schemas"]["Time"];
        };
        /** @description Where a job stands after a command. */
        JobWritten: {
            approval: components["schemas"]["Approval"];
            /** @description Who made the job, if it is a tool call by an agent that runs elsewhere. */
            caller?: string | null;
            /** Format: uint64 */
            contract_revision: number;
            created_at: components["schemas"]["Time"];
            erased?: boolean;
            job_id: components["schemas"]["Id"];
            phase: components["schemas"]["Phase"];
            /**
             * Format: uint64
             * @description The position of the job's last event.
             */
            position: number;
            /** @description False if the command changed nothing, and so recorded nothing. */
            recorded: boolean;
            /** @description This start was recorded earlier under its key. Unless that request was yours, another process has the job. */
            repeated?: boolean;
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description Oldest first. */
            snapshots: components["schemas"]["Snapshot"][];
            updated_at: components["schemas"]["Time"];
        };
        /** @description What still needs a run or a job. */
        KeepCause: "fork" | "from" | "needs" | "checkout";
        /** @description A run or a job that a pruning passed over. */
        Kept: {
            cause: components["schemas"]["KeepCause"];
            id: components["schemas"]["Id"];
            reason: string;
        };
        /** @description What a claim writes at `/launch/claim`. */
        Lease: {
            /** @description When the job times out, whatever the heartbeats. */
            deadline: components["schemas"]["Time"];
            /** @description The claim's idempotency key. */
            key?: string | null;
            /** @description How far a heartbeat moves `until` ahead. */
            length: components["schemas"]["Span"];
            queue: string;
            /** @description When the job is cut off, unless a heartbeat comes first. */
            until: components["schemas"]["Time"];
            /** @description The actor who holds the job. */
            worker: string;
        };
        /** @description How one lineup did. Rates and spreads cover the runs that `succeeded` or `failed`. */
        LineupSummary: {
            /** @description In US dollars. `null` unless every run has a cost. */
            cost?: components["schemas"]["Spread"] | null;
            /** @description Some of the tokens are estimated. */
            estimated: boolean;
            /** Format: uint */
            failed: number;
            gates: {
                [key: string]: components["schemas"]["GateRate"];
            };
            lineup: string;
            /**
             * Format: uint
             * @description The runs that a failure of the machinery stopped.
             */
            machinery: number;
            /** @description The workflow's own numbers, each over the runs that have it. */
            metrics?: {
                [key: string]: components["schemas"]["Spread"];
            };
            /** @description By rising count of reworks. */
            reworks: components["schemas"]["ReworkOutcome"][];
            score?: components["schemas"]["Spread"] | null;
            seconds?: components["schemas"]["Spread"] | null;
            /** Format: uint */
            succeeded: number;
            /** @description The rate's Wilson interval, at 95% confidence. */
            success_interval?: [
                number,
                number
            ] | null;
            /**
             * Format: double
             * @description From 0 to 1.
             */
            success_rate?: number | null;
            tokens?: components["schemas"]["Spread"] | null;
            /** Format: uint */
            unfinished: number;
        };
        /** @description How one node led to another. */
        Link: "made" | "input" | "member" | "needs" | "earlier" | "capability" | "asset" | "result" | "from";
        /** @description A job in a list, with what it spent. */
        ListedJob: {
            approval: components["schemas"]["ApprovalState"];
            /** @description For a call by an agent that runs elsewhere: who made it. */
            caller?: string | null;
            /** @description The capability that its contract names, if it names one. */
            capability?: string | null;
            /** Format: uint64 */
            contract_revision: number;
            /**
             * Format: double
             * @description In US dollars, if any of them has a cost.
             */
            cost?: number | null;
            /** @description Some of the tokens have no price, so `cost` leaves them out. */
            cost_partial?: boolean;
            /**
             * Format: uint64
             * @description The position of the job's first event, by which lists are ordered.
             */
            created_position: number;
            /** @description Some of the tokens, and so their cost, are estimated. */
            estimated?: boolean;
            job_id: components["schemas"]["Id"];
            /** @description The model or the coding agent that did it. */
            model?: string | null;
            phase: components["schemas"]["Phase"];
            pruned?: boolean;
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** Format: uint64 */
            tokens: number;
            updated_at: components["schemas"]["Time"];
        };
        /** @description A run in a list, with what its own jobs spent. */
        ListedRun: {
            /** @description Who started it. */
            actor: string;
            /**
             * Format: double
             * @description In US dollars, if any of them has a cost.
             */
            cost?: number | null;
            /** @description Some of the tokens have no price, so `cost` leaves them out. */
            cost_partial?: boolean;
            created_at: components["schemas"]["Time"];
            /**
             * Format: uint64
             * @description The position of the run's first event, by which lists are ordered.
             */
            created_position: number;
            /** @description Some of the tokens, and so their cost, are estimated. */
            estimated?: boolean;
            pruned?: boolean;
            /**
             * Format: uint64
             * @description The number of the run's own events, not counting its jobs'.
             */
            revision: number;
            run_id: components["schemas"]["Id"];
            state: components["schemas"]["RunState"];
            /** Format: uint64 */
            tokens: number;
            updated_at: components["schemas"]["Time"];
            /** @description The workflow's name. */
            workflow: string;
        };
        /** @description Some text of one log. It goes on where that log's previous entry ended, perhaps within a line. */
        LogEntry: {
            job_id: components["schemas"]["Id"];
            /** @description Such as `stdout`, `stderr`, `prompt`, `reasoning`, `reply` or `actions`. */
            log: string;
            text: string;
        };
        /** @description A stretch of the logs of a job or a run. */
        LogPage: {
            /** @description Nothing follows: the job has ended, or the run has ended or stopped. */
            done: boolean;
            entries: components["schemas"]["LogEntry"][];
            /** @description The page is full, so the next one can be had at once. */
            more: boolean;
            /** @description The `after` of the next page. */
            next: string;
        };
        /** @description One tool of an MCP server, as it was defined when it was pinned. */
        McpTool: {
            /** @description The digest of the tool's definition: its name, title, description, schemas and hints. */
            definition: components["schemas"]["Digest"];
            /** @description The host's name for the server. */
            server: string;
            /** @description The server's name for the tool. */
            tool: string;
        };
        /** @description The tools that an MCP server has at this moment. */
        McpTools: {
            server: string;
            /** @description In the order of their names. */
            tools: components["schemas"]["ServerTool"][];
            /** @description The entries of the server's `allow` and `deny` that match none of them. */
            unmatched?: string[];
        };
        /** @description A commit in which the run started, or decided something. */
        Moment: {
            actor: string;
            at: components["schemas"]["Time"];
            /**
             * Format: uint64
             * @description The position of the commit's last event.
             */
            position: number;
            reason: string;
        };
        /** @description A token with its secret, which is never shown again. */
        NewToken: {
            actor: string;
            expires_at?: components["schemas"]["Time"] | null;
            roles: string[];
            /** @description The digest of the secret's text. */
            sha256: components["schemas"]["Digest"];
            /** @description The secret, for `Authorization: Bearer …`. */
            token: string;
            /** @description Names the token in lists and when it is revoked. It is no secret. */
            token_id: string;
        };
        /**
         * @description The key by which a step waits for something else to do its work.
         * @enum {string}
         */
        NodeKind: "ask" | "wait" | "workflow";
        /** @description Why a review has no text for a file. */
        NotShown: "empty_folder" | "binary" | "too_large" | "unreadable";
        /**
         * @description What a change does at its path.
         * @enum {string}
         */
        Op: "add" | "replace" | "remove";
        /** @description The run whose results a fork shares. */
        Origin: {
            /** @description The first step to run again. */
            from: string;
            /**
             * Format: uint64
             * @description The last event of that run that counts.
             */
            position: number;
            run_id: components["schemas"]["Id"];
        };
        /** @description What a job produced. */
        Outcome: {
            /** @description The tools that a model's turn asks for. A turn that has any has no output or files. */
            calls?: components["schemas"]["ToolCall"][];
            /** @description Present if the job failed. */
            failure?: components["schemas"]["Failure"] | null;
            /** @description The declared files, by name. */
            files?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            /** @description The record of the work, by name: `stdout`, `stderr`, reports, a prompt and a reply. */
            logs?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            output?: unknown;
        };
        /** @description How some jobs, or some runs, ended. */
        Outcomes: {
            /** Format: uint64 */
            cancelled: number;
            /** Format: uint64 */
            count: number;
            /**
             * Format: uint64
             * @description Only a run can end so.
             */
            degraded: number;
            /** Format: uint64 */
            failed: number;
            /**
             * Format: uint64
             * @description Those that have not ended.
             */
            open: number;
            /**
             * Format: double
             * @description For those that have: how long the jobs were at work, or the runs were open, in all.
             */
            seconds: number;
            /** Format: uint64 */
            succeeded: number;
        };
        /** @description The events that a search found. */
        Page: {
            events: components["schemas"]["Event"][];
            /**
             * Format: uint64
             * @description If the page is full: the `after` of the next one or, newest first, its `before`.
             */
            next?: number | null;
            /**
             * Format: uint64
             * @description The position of the log's last event when the search began. Nothing later was looked at.
             */
            position: number;
        };
        /**
         * @description Where a job is in its life.
         * @enum {string}
         */
        Phase: "draft" | "queued" | "started" | "succeeded" | "failed" | "cancelled";
        Pin: string;
        /** @description One version of a capability, with the pin that names it. */
        PinnedCapability: {
            capability: components["schemas"]["Capability"];
            name: string;
            pin: components["schemas"]["Pin"];
        };
        /** @description Where a contract keeps the fields that the ledger itself reads. */
        Pointers: {
            /** @default /capability */
            capability?: string;
            /** @default /inputs */
            inputs?: string;
            /** @default /needs */
            needs?: string;
        };
        /** @description The shape and ownership of contracts. A part that is left out is the default policy's. */
        Policy: {
            /**
             * @default {
             *       "default": "required"
             *     }
             */
            approval?: components["schemas"]["ApprovalPolicy"];
            /**
             * @description Owners by JSON Pointer. `*` is one segment, and the longest match wins.
             * @default {
             *       "/audit": {
             *         "approval": false,
             *         "owner": "runner"
             *       },
             *       "/capability": {
             *         "approval": true,
             *         "owner": "materializer"
             *       },
             *       "/dispatch": {
             *         "approval": false,
             *         "owner": "dispatcher"
             *       },
             *       "/inputs": {
             *         "approval": true,
             *         "owner": "materializer"
             *       },
             *       "/launch": {
             *         "approval": false,
             *         "owner": "launcher"
             *       },
             *       "/needs": {
             *         "approval": true,
             *         "owner": "materializer"
             *       },
             *       "/outputs": {
             *         "approval": true,
             *         "owner": "materializer"
             *       },
             *       "/settings": {
             *         "approval": true,
             *         "owner": "materializer"
             *       },
             *       "/write_scope": {
             *         "approval": true,
             *         "owner": "materializer"
             *       }
             *     }
             */
            fields?: {
                [key: string]: components["schemas"]["Field"];
            };
            /**
             * @default {
             *       "capability": "/capability",
             *       "inputs": "/inputs",
             *       "needs": "/needs"
             *     }
             */
            pointers?: components["schemas"]["Pointers"];
            /** @description A JSON Schema for the whole contract. A policy file may name a file that holds it. */
            schema?: unknown;
            /**
             * @default {
             *       "cancel": "dispatcher",
             *       "create": "materializer",
             *       "finish": "runner",
             *       "queue": "dispatcher",
             *       "start": "launcher"
             *     }
             */
            transitions?: components["schemas"]["Transitions"];
        };
        /** @description A command to run. */
        Program: string | string[];
        ProvenLine: {
            line: string;
            /** Format: uint64 */
            position: number;
            /** @description The hash of the event before. */
            previous: components["schemas"]["Digest"];
            proof: components["schemas"]["Digest"][];
        };
        /** @description What a pruning removed, or would remove. */
        Pruning: {
            /** Format: uint64 */
            artifacts: number;
            /**
             * Format: uint64
             * @description The length of those values and artifacts, before any compression.
             */
            bytes: number;
            /** Format: uint64 */
            checkouts: number;
            /** @description Nothing was changed. */
            dry_run: boolean;
            /**
             * Format: uint64
             * @description The events that lost their content.
             */
            events: number;
            /** @description The jobs outside runs, likewise. */
            jobs: components["schemas"]["Id"][];
            /** @description What is old enough, and stays because something needs it. */
            kept: components["schemas"]["Kept"][];
            /** @description Newest first. */
            runs: components["schemas"]["Id"][];
        };
        /** @description What a job asks a person. */
        Question: {
            /** @description The output that the job then takes. Without one, it fails. */
            default?: unknown;
            /** @description When it times out. */
            due?: components["schemas"]["Time"] | null;
            /** @description The files that the answer comes with, by name. */
            files?: {
                [key: string]: components["schemas"]["AnswerFile"];
            };
            /** @description The job's inputs, to be shown with it. */
            inputs?: {
                [key: string]: unknown;
            };
            /** @description Whether it still takes an answer. */
            open: boolean;
            /** @description Why the caller may not answer it, if it is open and they may not. */
            refusal?: components["schemas"]["Error"] | null;
            /** @description What the answer's output must fit. Without one, any will do. */
            schema?: components["schemas"]["Schema"] | null;
            text: string;
        };
        /** @description One page of the open questions. */
        QuestionPage: {
            jobs: components["schemas"]["Unanswered"][];
            /**
             * Format: uint64
             * @description If there are more: the `before` of the next page.
             */
            next?: number | null;
        };
        /** @description What a write to the ledger's own stream did. */
        Recorded: {
            /**
             * Format: uint64
             * @description The position of its event, or else of the log's last.
             */
            position: number;
            /** @description False if the request changed nothing, and so recorded nothing. */
            recorded: boolean;
        };
        Refusal: {
            error: components["schemas"]["Error"];
        };
        /** @description What a replay found. */
        Replay: {
            /** @description Whether every decision and contract came out as recorded. */
            agrees: boolean;
            /**
             * Format: uint64
             * @description How many contracts agreed.
             */
            contracts: number;
            /**
             * Format: uint64
             * @description How many decisions agreed.
             */
            decisions: number;
            /** @description The first that did not. */
            divergence?: components["schemas"]["Divergence"] | null;
            run_id: components["schemas"]["Id"];
        };
        /** @description A recorded call that stands in for a new one. */
        ReplayedCall: {
            call: components["schemas"]["Call"];
            /** @description To send with the next call. */
            cursor: string;
            /**
             * Format: uint
             * @description How many recorded calls are left, with the nested calls of those. Near 1,000, there may be more.
             */
            remaining: number;
        };
        /** @description Everything that the ledger says about an experiment. */
        Report: {
            /** @description One for each pair of lineups that both have a run that counts. */
            comparisons: components["schemas"]["Comparison"][];
            experiment_id: components["schemas"]["Id"];
            lineups: components["schemas"]["LineupSummary"][];
            runs: components["schemas"]["Trial"][];
            /** @description The workflow's name. */
            workflow: string;
        };
        /** @description Where a job leaves its reports of one format. A path with `*` or `?` is a glob. */
        ReportPaths: string | string[];
        /** @description Whether a job needs an approval: always, never, or by one rule or several. */
        Requirement: ("required" | "not_required") | components["schemas"]["ApprovalRule"] | components["schemas"]["ApprovalRule"][];
        /** @description How often a failed job is replaced before the failure counts. */
        Retry: {
            /** @description The wait before the first retry. It doubles each time. */
            backoff?: components["schemas"]["Span"] | null;
            /**
             * Format: uint32
             * @description The retries after the first try.
             */
            times: number;
        };
        /** @description All that an approver should read before deciding on a job. */
        Review: {
            /** @description What was changed after the job was written, as far as `unseen` and `since` do not reach back to it. */
            amended?: components["schemas"]["Since"] | null;
            /**
             * @description For a run with a checkout of its own: the changes there that the approval covers, as a unified diff.
             *     One that is too large for this is the first of `files`.
             */
            checkout?: string | null;
            /**
             * Format: uint64
             * @description The last revision that changed a covered field. A decision on an earlier one is a conflict.
             */
            covered_revision: number;
            /**
             * @description As text: the pinned capability, by its keys; its command with the values filled in; and the covered
             *     fields, by pointer.
             */
            fields: {
                [key: string]: string;
            };
            /** @description The files that those refer to, with folders opened up. */
            files: components["schemas"]["ReviewedFile"][];
            /** @description What the job asks a person, if it has asked. */
            question?: components["schemas"]["Question"] | null;
            /** @description Why the caller may not approve it, if they may not. */
            refusal?: components["schemas"]["Error"] | null;
            /**
             * @description The comparison with the last decision on this job or on an earlier job of its step. If there was
             *     none, with the job that this one follows.
             */
            since?: components["schemas"]["Since"] | null;
            /** @description Its `contract_revision` is the one to approve. */
            status: components["schemas"]["Status"];
            /** @description The name under which a model called the job's capability, if the job is such a call. */
            tool?: string | null;
            /** @description What has changed since the revision `shown`, if a covered field has. */
            unseen?: components["schemas"]["Since"] | null;
            /**
             * @description The outside workers who finished the jobs that this one needs.
             * @default []
             */
            workers?: components["schemas"]["UpstreamWorker"][];
        };
        /** @description A file, a link or an empty folder that an approval would cover. */
        ReviewedFile: {
            /** @description The field that refers to it, which tells two files of one name apart. */
            field: string;
            /** @description Why there is no `text`. */
            not_shown?: components["schemas"]["NotShown"] | null;
            path: string;
            /** @description The digest of a file's bytes, or of a folder's manifest. */
            sha256: components["schemas"]["Digest"];
            /**
             * Format: uint64
             * @description The bytes in the file, or in all of the folder's files.
             */
            size?: number | null;
            /** @description A file's text, or a link's target. */
            text?: string | null;
            type?: components["schemas"]["FileKind"];
        };
        /** @description How the runs with one count of reworks ended. */
        ReworkOutcome: {
            /** Format: uint */
            failed: number;
            /** Format: uint32 */
            reworks: number;
            /** Format: uint */
            succeeded: number;
        };
        /** @description One page of the list of runs. */
        RunPage: {
            /**
             * Format: uint64
             * @description If there are more: the `after` of the next page or, newest first, its `before`.
             */
            next?: number | null;
            runs: components["schemas"]["ListedRun"][];
        };
        /**
         * @description Where a run is in its life.
         * @enum {string}
         */
        RunState: "running" | "waiting" | "interrupted" | "halted" | "succeeded" | "degraded" | "failed" | "cancelled";
        /** @description Where a run stands. */
        RunStatus: {
            /** @description It is recorded as running, but its driver has gone. A resume takes it further. */
            abandoned?: boolean;
            /** @description Those of them that wait for an approval, each with the revision to approve. */
            approvals?: {
                [key: string]: number;
            };
            /** @description It is waiting, and a driver such as a server stays with it, so it needs no resume. */
            attended?: boolean;
            /**
             * Format: double
             * @description The sum of its jobs' `/audit/cost`, in US dollars, if any has one.
             */
            cost?: number | null;
            /** @description Some jobs used tokens that have no price, so the run cost more than `cost`. */
            cost_partial?: boolean;
            /** @description The earliest time at which one of the `questions` or `waits` ends by itself. */
            due?: components["schemas"]["Time"] | null;
            /**
             * Format: uint64
             * @description From its start to the present while it is running or waiting, and otherwise to its last event.
             * @default 0
             */
            duration_ms?: number;
            /** @description How it will end, while it waits for its `finally` steps. A failure of those makes a success `degraded`. */
            ending?: components["schemas"]["RunState"] | null;
            /** @description Some of the tokens, and so their cost, are estimated because a provider gave no count. */
            estimated?: boolean;
            fork?: components["schemas"]["Origin"] | null;
            labels?: {
                [key: string]: string;
            };
            lineup?: string | null;
            /** @description The workflow's own numbers, once it has ended or halted. One that its results do not give is left out. */
            metrics?: {
                [key: string]: number;
            };
            /** @description The workflow's outputs, once it has succeeded or ended degraded. */
            outputs: {
                [key: string]: unknown;
            };
            /** @description Those of them that wait for an answer. */
            questions?: {
                [key: string]: components["schemas"]["Waiting"];
            };
            /** @description Why the run is interrupted, halted, degraded, failed or cancelled, and why a metric is left out. */
            report?: string | null;
            /** @description The run whose results it reuses. */
            reuse?: components["schemas"]["Id"] | null;
            /** Format: uint32 */
            reworks: number;
            run_id: components["schemas"]["Id"];
            /**
             * Format: double
             * @description The weight of the gates that pass, from 0 to 100. `null` if there are no gates.
             */
            score?: number | null;
            /** @description For each input that was left to its `from`, the runs whose outputs it got. There may have been none. */
            sources?: {
                [key: string]: components["schemas"]["Id"][];
            };
            started_at: components["schemas"]["Time"];
            state: components["schemas"]["RunState"];
            /**
             * @description In the workflow's order. The steps of a plan follow their planner, as `PLANNER.STEP`. Those of an
             *     included workflow follow the step that includes it, as `PARENT.STEP` or `PARENT.ITEM.STEP`.
             */
            steps: {
                [key: string]: components["schemas"]["StepStatus"];
            };
            /** @description The steps that get fixed results in place of their work. */
            stubs?: string[];
            /**
             * Format: uint64
             * @description The sum of its jobs' `/audit/tokens`.
             */
            tokens: number;
            updated_at: components["schemas"]["Time"];
            /** @description The jobs that wait for an approval, an outside worker, an answer, a signal or a time. */
            waiting: components["schemas"]["Id"][];
            /** @description Those of them that wait for a signal or a time. */
            waits?: {
                [key: string]: components["schemas"]["Waiting"];
            };
            /** @description The workflow's name. */
            workflow: string;
            /** @description Where the work in its own checkout is. Only the machine that has the checkout knows. */
            worktree?: components["schemas"]["WorktreeStatus"] | null;
        };
        /** @description The part of a run that one page can show. */
        RunView: {
            diagram: components["schemas"]["Diagram"];
            /** @description The gates of the diagram's steps. */
            gates: {
                [key: string]: components["schemas"]["GateRounds"];
            };
            /**
             * Format: uint
             * @description Of the run, or of the step that was named.
             */
            job_count: number;
            /** @description Oldest first. */
            jobs: components["schemas"]["Attempt"][];
            /** @description The latest moment that the view reflects. */
            moment: components["schemas"]["Moment"];
            /**
             * Format: uint
             * @description How many moments the run has had by now.
             */
            moment_count: number;
            /** @description Its `steps` are those of the diagram, without their outputs, files and lists of jobs. */
            status: components["schemas"]["RunStatus"];
            /** Format: uint */
            step_count: number;
            /** @description How often the diagram's reworks and calls were taken: from, to, and the count. */
            taken: [
                string,
                string,
                number
            ][];
        };
        /** @description Where a declared workflow's schedule stands. */
        ScheduleStatus: {
            cron: string;
            /** @description The latest time that a server has dealt with. */
            last?: components["schemas"]["ScheduledRun"] | null;
            /** @description When it is next due. */
            next?: components["schemas"]["Time"] | null;
            timezone: string;
        };
        /** @description What came of one due time. */
        ScheduledRun: {
            due: components["schemas"]["Time"];
            run_id: components["schemas"]["Id"];
            /** @description Nothing ran. The run is cancelled, and its report says why. */
            skipped: boolean;
            state: components["schemas"]["RunState"];
        };
        /** @description A schema as written. It is compiled on first use, and clones share that work. */
        Schema: Record<string, unknown> | boolean;
        /** @description One tool of an MCP server. */
        ServerTool: {
            /** @description What the ledger has accepted under its name. */
            accepted?: components["schemas"]["Capability"] | null;
            access: components["schemas"]["ToolAccess"];
            /** @description What a model is offered. Absent if the tool is `unusable`. */
            capability?: components["schemas"]["Capability"] | null;
            /** @description The digest of its definition. */
            definition: components["schemas"]["Digest"];
            /** @description The server's name for it. */
            name: string;
            /** @description Why it is `unusable`. */
            problem?: string | null;
        };
        /** @description The comparison with an earlier contract: the job's own, or that of an earlier job of its step. */
        Since: {
            baseline: components["schemas"]["Baseline"];
            /** @description What differs in the end. A change that was changed back shows only among `edits`. */
            differences: components["schemas"]["UnifiedDiff"][];
            /** @description How many more such events each actor has. */
            earlier_edits: {
                [key: string]: number;
            };
            /**
             * @description The latest 100 events that wrote a covered field in between, newest first. After an earlier job,
             *     it is this job's creation.
             */
            edits: components["schemas"]["Amendment"][];
            /** @description The decision, with its reason; or the creation, for `written`. */
            event?: components["schemas"]["Envelope"] | null;
            job_id: components["schemas"]["Id"];
            /** Format: uint64 */
            revision: number;
            /**
             * Format: uint64
             * @description The revision at which the comparison ends, if that is not the latest.
             */
            until?: number | null;
        };
        /** @description The contract as it stood at a moment that matters. It never changes. */
        Snapshot: {
            actor: string;
            at: components["schemas"]["Time"];
            kind: components["schemas"]["SnapshotKind"];
            /** Format: uint64 */
            position: number;
            reason: string;
            /** Format: uint64 */
            revision: number;
            /** @description The digest of the contract's RFC 8785 form, unless it was erased. */
            sha256?: components["schemas"]["Digest"] | null;
        };
        /**
         * @description The transition that pinned a snapshot.
         * @enum {string}
         */
        SnapshotKind: "approval" | "queue" | "start" | "finish";
        /**
         * @example 30s
         * @example 10m
         */
        Span: string;
        /** @description Tokens and US dollars. */
        Spend: {
            /** @description Some of the tokens were estimated rather than counted. */
            estimated?: boolean;
            /**
             * Format: uint64
             * @default 0
             */
            tokens?: number;
            /** @description Some of the tokens have no price, so `usd` leaves them out. */
            unpriced?: boolean;
            /** Format: double */
            usd?: number | null;
        };
        /** @description The median and range of a measure. */
        Spread: {
            /** Format: double */
            max: number;
            /** Format: double */
            median: number;
            /** Format: double */
            min: number;
        };
        /** @description Where a job stands. */
        Status: {
            approval: components["schemas"]["Approval"];
            /** @description Who made the job, if it is a tool call by an agent that runs elsewhere. */
            caller?: string | null;
            /** Format: uint64 */
            contract_revision: number;
            created_at: components["schemas"]["Time"];
            erased?: boolean;
            job_id: components["schemas"]["Id"];
            phase: components["schemas"]["Phase"];
            /**
             * Format: uint64
             * @description The position of the job's last event.
             */
            position: number;
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description Oldest first. */
            snapshots: components["schemas"]["Snapshot"][];
            updated_at: components["schemas"]["Time"];
        };
        /** @description A step's state in a run. */
        StepState: ("pending" | "running" | "interrupted" | "succeeded" | "skipped") | "waiting" | "failed" | "cancelled";
        /** @description Where one step of a run stands. */
        StepStatus: {
            /** @description It runs only when another step calls it, or the step that includes it. */
            called?: boolean;
            failure?: string | null;
            /** @description The files of its current result, by name. */
            files?: {
                [key: string]: unknown;
            };
            gates?: components["schemas"]["GateStatus"][];
            /** @description It failed, and its route says that this does not count against the run. */
            ignored?: boolean;
            /** @description For a `for_each`: the items that are done, and how many there are. */
            items?: [
                number,
                number
            ] | null;
            /** @description Its latest job or, if an item has failed, that item's. For a result that a fork shares, that is a job of the other run. */
            job_id?: components["schemas"]["Id"] | null;
            /** @description Every job that it has had in this run, oldest first. */
            jobs: components["schemas"]["Id"][];
            /**
             * Format: uint32
             * @description For a step with tools: its model's latest turn or, under `for_each`, the highest of its items.
             */
            model_turn?: number | null;
            /** @description The output of its current result, or `null`. */
            output: unknown;
            /** @description The jobs of other runs whose results it has reused, oldest first. */
            reused?: components["schemas"]["Id"][];
            /**
             * Format: uint32
             * @description How many reworks have named it.
             */
            reworks: number;
            state: components["schemas"]["StepState"];
            /** @description Its jobs get fixed results in place of their work. */
            stubbed?: boolean;
            /** @description The calls of its model that have not ended, each with the name of its tool. */
            tool_calls?: {
                [key: string]: string;
            };
            /**
             * Format: uint32
             * @description For a `repeat`: its latest turn or, under `for_each`, the highest of its items.
             */
            turn?: number | null;
        };
        /** @description A stored artifact. With a `path` added, it is a reference to a file. */
        Stored: {
            sha256: components["schemas"]["Digest"];
            /** Format: uint64 */
            size: number;
        };
        Stream: string;
        /** @description One fixed result of a step. */
        Stub: {
            /** @description Fails the job with this message. */
            fail?: string | null;
            /** @description Each file that the step declares, by name, as a reference to a stored artifact. */
            files?: {
                [key: string]: components["schemas"]["FileRef"];
            };
            output?: unknown;
        };
        /** @description What one job's approval must meet: the strictest of all the rules that have ever applied to it. */
        Terms: {
            /**
             * Format: uint32
             * @description How many different actors must approve.
             */
            count: number;
            /** @description Whoever decides has the role `approver:GROUP` for each of these. With none, they have `approver`. */
            groups?: string[];
            /** @description How long the job may take to start, once it is approved. */
            valid_for?: components["schemas"]["Span"] | null;
            /** @description How long the job may wait for a decision. */
            within?: components["schemas"]["Span"] | null;
        };
        /** Format: date-time */
        Time: string;
        /** @description What a token grants. Only the digest of its secret is kept. */
        Token: {
            actor: string;
            expires_at?: components["schemas"]["Time"] | null;
            roles: string[];
            /** @description The digest of the secret's text. */
            sha256: components["schemas"]["Digest"];
            /** @description Names the token in lists and when it is revoked. It is no secret. */
            token_id: string;
        };
        /** @description Whether a model is offered a tool, and whether its calls need approval. */
        ToolAccess: "allowed" | "approval" | "changed" | "new" | "denied" | "unusable";
        /** @description A model's request to use a tool. */
        ToolCall: {
            /** @description An object, or the text that the model wrote if the ledger cannot take it as one. */
            arguments: unknown;
            /** @description The provider's id for the call, which its result must quote. */
            id: string;
            /** @description The name under which the tool was offered. */
            name: string;
        };
        /** @description A graph of causes and effects around one subject. */
        Trace: {
            /** @description Whether it shows what was made from the subject, rather than what led to it. */
            down: boolean;
            edges: components["schemas"]["TraceEdge"][];
            /** @description The subject is first, and the others follow by their distance from it. */
            nodes: components["schemas"]["TraceNode"][];
            /** @description There is more than the limit let in. */
            truncated?: boolean;
        };
        /** @description One approval of a job. */
        TraceApproval: {
            actor: string;
            at: components["schemas"]["Time"];
            reason: string;
            /** Format: uint64 */
            revision: number;
        };
        /** @description That `from` led to `to`. Both are ids of nodes. */
        TraceEdge: {
            from: string;
            link: components["schemas"]["Link"];
            to: string;
        };
        /**
         * @description What a node of a trace stands for.
         * @enum {string}
         */
        TraceKind: "job" | "run" | "file" | "capability";
        /** @description A job, a run, a file or one version of a capability. */
        TraceNode: {
            /** @description Who finished the job, or started the run. */
            actor?: string | null;
            approvals?: components["schemas"]["TraceApproval"][];
            /** @description When the job or run was created. */
            at?: components["schemas"]["Time"] | null;
            capability?: string | null;
            /**
             * Format: uint
             * @description How many links lie between it and the subject.
             */
            depth: number;
            /** @description Its values are gone, so the trace ends there. */
            erased?: boolean;
            /** @description Its kind, a slash, and its id, digest or pin. */
            id: string;
            /** @description The start of each input that is not a file, as JSON. */
            inputs?: {
                [key: string]: string;
            };
            kind: components["schemas"]["TraceKind"];
            model?: string | null;
            /** @description A job's or run's id, a file's path or a capability's name. */
            name: string;
            run_id?: components["schemas"]["Id"] | null;
            /** @description That of a file or a capability. */
            sha256?: components["schemas"]["Digest"] | null;
            /** @description A job's phase or a run's state. */
            state?: string | null;
            workflow?: string | null;
        };
        /** @description The layer that makes each transition of the lifecycle. */
        Transitions: {
            /** @default dispatcher */
            cancel?: string;
            /** @default materializer */
            create?: string;
            /** @default runner */
            finish?: string;
            /** @default dispatcher */
            queue?: string;
            /** @default launcher */
            start?: string;
        };
        /** @description One run of an experiment. */
        Trial: {
            /**
             * Format: double
             * @description In US dollars. `null` unless every model that it used has a price.
             */
            cost?: number | null;
            /** @description Some of the tokens are estimated, because a provider gave no count. */
            estimated: boolean;
            /** @description Whether each gate passed in the end. `null` if it was not reached. */
            gates: {
                [key: string]: boolean | null;
            };
            lineup: string;
            /** @description The workflow's own numbers. */
            metrics?: {
                [key: string]: number;
            };
            /**
             * Format: uint32
             * @description Its number within the lineup, from 1.
             */
            repeat: number;
            /** @description Why it did not succeed. */
            report?: string | null;
            /** Format: uint32 */
            reworks: number;
            run_id: components["schemas"]["Id"];
            /** Format: double */
            score?: number | null;
            /**
             * Format: double
             * @description The time during which at least one of its jobs was working. Waits for a person or a resume are left out.
             */
            seconds: number;
            state: components["schemas"]["RunState"];
            /** Format: uint64 */
            tokens: number;
            verdict: components["schemas"]["Verdict"];
        };
        /** @description A job that waits for an answer. */
        Unanswered: {
            approval: components["schemas"]["ApprovalState"];
            /** @description For a call by an agent that runs elsewhere: who made it. */
            caller?: string | null;
            /** @description The capability that its contract names, if it names one. */
            capability?: string | null;
            /** Format: uint64 */
            contract_revision: number;
            /**
             * Format: uint64
             * @description The position of the job's first event, by which lists are ordered.
             */
            created_position: number;
            job_id: components["schemas"]["Id"];
            phase: components["schemas"]["Phase"];
            /** @description Without its `inputs`, which the job's status has. */
            question: components["schemas"]["Question"];
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            updated_at: components["schemas"]["Time"];
        };
        /** @description A job that waits for an approval. */
        Unapproved: {
            approval: components["schemas"]["ApprovalState"];
            /** @description For a call by an agent that runs elsewhere: who made it. */
            caller?: string | null;
            /** @description The capability that its contract names, if it names one. */
            capability?: string | null;
            /** Format: uint64 */
            contract_revision: number;
            /**
             * Format: uint64
             * @description The position of the job's first event, by which lists are ordered.
             */
            created_position: number;
            job_id: components["schemas"]["Id"];
            phase: components["schemas"]["Phase"];
            /** @description Why the caller may not approve it, if they may not. */
            refusal?: components["schemas"]["Error"] | null;
            run_id?: components["schemas"]["Id"] | null;
            /** @description The conversation that such a call is part of. */
            session?: components["schemas"]["Id"] | null;
            /** @description Under an approval rule: its terms, who has approved, and when its time runs out. */
            standing?: components["schemas"]["Approval"] | null;
            updated_at: components["schemas"]["Time"];
        };
        /** @description A field or a file that differs. */
        UnifiedDiff: {
            /**
             * @description A unified diff without its header. A line that starts with `\` tells what the others cannot show,
             *     such as a change of mode or a letter that looks like the one it replaces.
             */
            diff: string;
            /** @description For a file: the field that refers to it. */
            field?: string | null;
            /** @description A key of `fields`, or a file's path. */
            name: string;
        };
        /** @description A receipt as the ledger gives it. The key stays with whoever signs. */
        UnsignedReceipt: {
            checkpoint: components["schemas"]["Checkpoint"];
            claims: components["schemas"]["Claims"];
            evidence: components["schemas"]["Evidence"];
        };
        /** @description An outside worker who finished jobs that the reviewed one needs, directly or through others. */
        UpstreamWorker: {
            actor: string;
            /** @description Whether that is who asked for the review. */
            is_caller: boolean;
            /** @description The nearest first. */
            jobs: components["schemas"]["Id"][];
        };
        /** @description A report of usage. */
        Usage: {
            by: components["schemas"]["Dimension"][];
            /** @description In the order of their values for `by`. */
            groups: components["schemas"]["UsageGroup"][];
            total: components["schemas"]["UsageTotals"];
        };
        /** @description The jobs and runs that agree in each dimension of a report. A dimension is absent if they have no such name. */
        UsageGroup: {
            actor?: string | null;
            capability?: string | null;
            /**
             * Format: double
             * @description In US dollars, if any of them has a cost.
             */
            cost?: number | null;
            /** @description Some of the tokens have no price, so `cost` leaves them out. */
            cost_partial?: boolean;
            /** @description The day of their creation, as `2027-01-31`. */
            day?: string | null;
            /** @description Some of the tokens, and so their cost, are estimated. */
            estimated?: boolean;
            jobs: components["schemas"]["Outcomes"];
            model?: string | null;
            /** @description As `2027-01`. */
            month?: string | null;
            /** @description Absent if the report is grouped or filtered by something that only jobs have, such as a model. */
            runs?: components["schemas"]["Outcomes"] | null;
            session?: string | null;
            /** Format: uint64 */
            tokens: number;
            version?: string | null;
            workflow?: string | null;
        };
        /** @description What some jobs and runs add up to. */
        UsageTotals: {
            /**
             * Format: double
             * @description In US dollars, if any of them has a cost.
             */
            cost?: number | null;
            /** @description Some of the tokens have no price, so `cost` leaves them out. */
            cost_partial?: boolean;
            /** @description Some of the tokens, and so their cost, are estimated. */
            estimated?: boolean;
            jobs: components["schemas"]["Outcomes"];
            /** @description Absent if the report is grouped or filtered by something that only jobs have, such as a model. */
            runs?: components["schemas"]["Outcomes"] | null;
            /** Format: uint64 */
            tokens: number;
        };
        /** @description What a run says about its lineup. */
        Verdict: "succeeded" | "failed" | "machinery" | "unfinished";
        /** @description What a verification covered. Any fault is an error that names its position instead. */
        Verified: {
            /** Format: uint64 */
            artifacts: number;
            /** Format: uint64 */
            events: number;
            /** @description The hash of the last event, which stands for the whole history. */
            head: components["schemas"]["Digest"];
            /**
             * Format: uint64
             * @description The bytes of a final commit that a crash left incomplete. The next write sets them aside.
             */
            incomplete_bytes: number;
            /** @description Whether there was an index to compare with a fresh fold. */
            index: boolean;
            /** @description The jobs and runs whose erasure was interrupted or partly undone. Erasing them again completes it. */
            unfinished_erasures: components["schemas"]["Id"][];
        };
        /** @description What a job waits for. */
        Wait: {
            for: string;
        } | {
            until: string;
        } | {
            signal: string;
        };
        /**
         * @description What the engine writes at `/launch/wait` when it starts a question or a wait. With neither a `question` nor
         *     a `signal`, the job is a timer.
         */
        Waiting: {
            /** @description When the timer ends, or the question or the wait for a signal times out. */
            due?: components["schemas"]["Time"] | null;
            /** @description Some process has seen `due` pass. That holds for every other, whatever its own clock says. */
            expired?: boolean;
            /** @description The question for a person, with the job's inputs filled in. */
            question?: string | null;
            /**
             * Format: uint64
             * @description The signal that the job got, as the revision of its run that recorded it.
             */
            received?: number | null;
            /** @description The name of the signal that ends the wait. */
            signal?: string | null;
        };
        /** @description What a caller needs in order to start a workflow. */
        WorkflowSummary: {
            description?: string | null;
            inputs?: components["schemas"]["Schema"] | null;
            name: string;
            schedule?: components["schemas"]["ScheduleStatus"] | null;
        };
        /** @description Where the work of a run with its own checkout is kept. */
        WorktreeStatus: {
            /**
             * @description The branch that has its commits. `null` while some of the work is only in the checkout.
             * @default null
             */
            branch?: string | null;
            /**
             * @description The checkout's folder.
             * @default
             */
            checkout?: string;
            /**
             * @description Why the work could not be copied to the repository.
             * @default null
             */
            error?: string | null;
            /**
             * @description The refs that have the rest: other branches, tags, stashes, and work in submodules.
             * @default []
             */
            other_refs?: string[];
            /**
             * @description The ref that has the edits which no step committed.
             * @default null
             */
            uncommitted?: string | null;
        };
    };
    responses: {
        /** @description The request is malformed. */
        400: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description The token is missing, unknown, expired or revoked. */
        401: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description The token lacks the role, or the layer does not own the field. */
        403: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description Something that the request names does not exist. */
        404: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description The body came too slowly. */
        408: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description The revision is stale, or a rule refuses the request in the present state. */
        409: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description The request is past a limit. */
        413: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description The machine or the stored data failed. */
        500: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
        /** @description Nothing was written. Try again after `Retry-After`. */
        503: {
            headers: {
                [name: string]: unknown;
            };
            content: {
                "application/json": components["schemas"]["Refusal"];
            };
        };
    };
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export interface operations {
    GetHealth: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": unknown;
                };
            };
        };
    };
    GetMetrics: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/openmetrics-text": unknown;
                };
            };
        };
    };
    ListApprovals: {
        parameters: {
            query?: {
                /** @description Only those created before this position. */
                before?: number;
                /** @description The most to return: 100 by default, and at most 10,000. */
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ApprovalPage"];
                };
            };
        };
    };
    StoreArtifact: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/octet-stream": string;
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Stored"];
                };
            };
        };
    };
    GetArtifact: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                sha256: components["schemas"]["Digest"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": string;
                };
            };
        };
    };
    GetCaller: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Caller"];
                };
            };
        };
    };
    ListCalls: {
        parameters: {
            query?: {
                /** @description Only those made after this position. */
                after?: number;
                /** @description Returns the tools' definitions too. */
                definitions?: boolean;
                /** @description The most to return: 100 by default, and at most 10,000. */
                limit?: number;
                session?: components["schemas"]["Id"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["CallPage"];
                };
            };
        };
    };
    OpenCall: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description The approval that the call needs. It never weakens a declared capability, or a rule of the policy. */
                    approval?: components["schemas"]["Requirement"] | null;
                    /** @description Random text that is the same in all requests of one try at the call, which makes them safe to repeat. */
                    attempt?: string | null;
                    /** @description Only this `attempt` may finish the call or renew its lease. It is for a proxy that shares its agent's token. */
                    bound?: boolean;
                    /** @description The tool's definition, as an object or its JSON text. The call pins it, and approvers see its `description`. */
                    definition?: unknown;
                    inputs?: {
                        [key: string]: unknown;
                    } | null;
                    /** @description In place of `inputs`: their JSON text, in which numbers of any size keep their digits. */
                    inputs_json?: string | null;
                    /** @description The call to go on waiting for, from an earlier reply. */
                    job_id?: components["schemas"]["Id"] | null;
                    /** @description Names the call for good, among the caller's in this session. A repeat returns it as it then stands. */
                    key?: string | null;
                    /**
                     * @description How long the started call may go without a heartbeat or a finish before its outcome is recorded as
                     *     unknown: 1h by default, from 100ms to 24h.
                     */
                    lease?: components["schemas"]["Span"] | null;
                    /** @description Another tool of this session makes the call. A replay runs no tool, so it passes over this one. */
                    nested?: boolean;
                    /** @description The conversation that the call is part of. */
                    session?: components["schemas"]["Id"] | null;
                    /** @description Names what the call acts on, if its inputs do not. It takes over only a call that has the same. */
                    target?: string | null;
                    /** @description The tool's name. If a capability is declared under it, that one's schemas and approval apply. */
                    tool: string;
                    /** @description How long to wait for a decision: not at all by default, and 50s at most. */
                    wait?: components["schemas"]["Span"] | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Call"];
                };
            };
        };
    };
    GetCall: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Call"];
                };
            };
        };
    };
    FinishCall: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description The attempt that started the call, if that is `bound`. */
                    attempt?: string | null;
                    /** @description Why the tool failed. It may have an output too. */
                    error?: string | null;
                    /** @description Ignored, since a repeat does no harm. */
                    key?: string | null;
                    output?: unknown;
                    /** @description In place of `output`: its JSON text, in which numbers of any size keep their digits. */
                    output_json?: string | null;
                    /** @description The caller cannot tell whether the work was done. `error` says why. */
                    unknown?: boolean;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Call"];
                };
            };
        };
    };
    RenewCall: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description The attempt that started the call, if that is `bound`. */
                    attempt?: string | null;
                    /** @description Ignored, since a repeat does no harm. */
                    key?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Lease"];
                };
            };
        };
    };
    LeaveCall: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description The attempt that gives up. Another that waits for the call goes on. */
                    attempt?: string | null;
                    /** @description Cancels the call too, unless it has started. */
                    cancel?: boolean;
                    /** @description Ignored, since a repeat does no harm. */
                    key?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Call"];
                };
            };
        };
    };
    ListCapabilities: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PinnedCapability"][];
                };
            };
        };
    };
    DeclareCapability: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    capability: components["schemas"]["Capability"];
                    key?: string | null;
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Declared"];
                };
            };
        };
    };
    GetCapability: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PinnedCapability"];
                };
            };
        };
    };
    GetCheckpoint: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Checkpoint"];
                };
            };
        };
    };
    GetConsistencyProof: {
        parameters: {
            query: {
                /** @description The number of events in the earlier checkpoint. */
                earlier: number;
                /** @description That of the later one. By default, all that there are. */
                later?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ConsistencyProof"];
                };
            };
        };
    };
    VerifyCheckpoint: {
        parameters: {
            query: {
                ledger_id: string;
                root: components["schemas"]["Digest"];
                size: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Verified"];
                };
            };
        };
    };
    ClaimJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description A held job to finish first. If that is refused, nothing is claimed. */
                    finish?: components["schemas"]["FinishJob"] | null;
                    /** @description A repeat under this key returns the same job, for as long as it is held. */
                    key?: string | null;
                    /** @description How long the job stays the caller's without a heartbeat: 30s by default, from 100ms to 24h. */
                    lease?: components["schemas"]["Span"] | null;
                    queue: string;
                    /** @description How long to wait for a job: not at all by default, and 50s at most. */
                    wait?: components["schemas"]["Span"] | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Claimed"];
                };
            };
        };
    };
    CommitCommands: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    commands: components["schemas"]["JobCommand"][];
                    /** @description An idempotency key. A command without its own gets `KEY#INDEX`. */
                    key?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["CommitWritten"];
                };
            };
        };
    };
    EraseValues: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description A job or a run. */
                    id: components["schemas"]["Id"];
                    /**
                     * @description Accepted as on every write, though an erasure is safe to repeat without one.
                     * @default null
                     */
                    key?: string | null;
                    reason: string;
                    /**
                     * @description Also removes every artifact that no event names, whoever stored it, unless a job is started.
                     * @default false
                     */
                    strays?: boolean;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Erasure"];
                };
            };
        };
    };
    ListEvents: {
        parameters: {
            query?: {
                actor?: string;
                /** @description After this position. */
                after?: number;
                /** @description Before this position. */
                before?: number;
                /** @description A JSON Pointer: the events that changed this field or anything beneath it. */
                field?: string;
                /** @description A job, or a run with all of its jobs. */
                id?: components["schemas"]["Id"];
                layer?: string;
                /** @description Without a limit, every match is returned. */
                limit?: number;
                newest_first?: boolean;
                /** @description The calls of one conversation. */
                session?: components["schemas"]["Id"];
                /** @description From the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default. */
                since?: string;
                type?: components["schemas"]["EventType"];
                /** @description Up to the end of this date or time: the whole day, minute or second that is written. */
                until?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page"];
                };
            };
        };
    };
    FollowEvents: {
        parameters: {
            query?: {
                actor?: string;
                /** @description After this position. */
                after?: number;
                /** @description A JSON Pointer: the events that changed this field or anything beneath it. */
                field?: string;
                /** @description A job, or a run with all of its jobs. */
                id?: components["schemas"]["Id"];
                layer?: string;
                /** @description The calls of one conversation. */
                session?: components["schemas"]["Id"];
                /** @description From the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default. */
                since?: string;
                type?: components["schemas"]["EventType"];
                /** @description Up to the end of this date or time: the whole day, minute or second that is written. */
                until?: string;
            };
            header?: {
                /** @description Goes on after this position, in place of `after`. */
                "Last-Event-ID"?: number;
            };
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/event-stream": string;
                };
            };
        };
    };
    ListExperiments: {
        parameters: {
            query?: {
                /** @description Only those started before this position. */
                before?: number;
                /** @description The most to return: 100 by default, and at most 10,000. */
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ExperimentPage"];
                };
            };
        };
    };
    GetExperiment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                experiment_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Report"];
                };
            };
        };
    };
    ListJobs: {
        parameters: {
            query?: {
                /** @description Only those that this actor created, or whose run they started. */
                actor?: string;
                /** @description Only those created after this position. */
                after?: number;
                approval?: components["schemas"]["ApprovalState"];
                /** @description Only those created before this position. */
                before?: number;
                /** @description Only this capability's. A name stands for all of its versions, and a pin or the start of one for that version. */
                capability?: string;
                /** @description Only those whose id has this text in it. */
                id?: string;
                /** @description The most to return: 100 by default, and at most 10,000. */
                limit?: number;
                /** @description Only those that this model or coding agent did. */
                model?: string;
                newest_first?: boolean;
                phase?: components["schemas"]["Phase"];
                /** @description Also those that have been pruned. */
                pruned?: boolean;
                /** @description Only the calls of this session. */
                session?: components["schemas"]["Id"];
                /** @description Created from the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default. */
                since?: string;
                /** @description Created up to the end of this date or time. */
                until?: string;
                /** @description Only this workflow's. */
                workflow?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobPage"];
                };
            };
        };
    };
    CreateJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description A declared capability's name, or a label for someone else's runner. */
                    capability?: string | null;
                    contract?: {
                        [key: string]: unknown;
                    } | null;
                    inputs?: {
                        [key: string]: unknown;
                    } | null;
                    job_id: components["schemas"]["Id"];
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    GetContract: {
        parameters: {
            query?: {
                /** @description As it stood at the end of this date or time, such as `2027-01-31T14:05:00+01:00`. UTC by default. */
                as_of?: string;
                /** @description After every event up to this position in the log. */
                position?: number;
                /** @description As it last stood at this revision. */
                revision?: number;
                /** @description At the latest snapshot of this kind. */
                snapshot?: components["schemas"]["SnapshotKind"];
            };
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": unknown;
                };
            };
        };
    };
    AnswerQuestion: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description The declared files, by name. One that is left out stays as the input at its path. */
                    files?: {
                        [key: string]: components["schemas"]["FileRef"];
                    };
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description What the question's schema describes. */
                    output?: unknown;
                    /** @description A note for whoever audits this later. Unlike the answer, it cannot be erased. */
                    reason?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    ApproveJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Approves although the same fields were rejected, or their approval revoked. */
                    overrule?: boolean;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                    /**
                     * Format: uint64
                     * @description The revision that the approver read.
                     */
                    revision: number;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    GetBlame: {
        parameters: {
            query?: {
                /** @description As it stood at the end of this date or time, such as `2027-01-31T14:05:00+01:00`. UTC by default. */
                as_of?: string;
                /** @description After every event up to this position in the log. */
                position?: number;
                /** @description As it last stood at this revision. */
                revision?: number;
                /** @description At the latest snapshot of this kind. */
                snapshot?: components["schemas"]["SnapshotKind"];
            };
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Blame"][];
                };
            };
        };
    };
    CancelJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    AppendChange: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description The whole contract, edited. */
                    contract?: {
                        [key: string]: unknown;
                    } | null;
                    /**
                     * Format: uint64
                     * @description The revision that the caller read.
                     */
                    expected_revision: number;
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description The layer that makes the change. It must own every field that differs. */
                    layer: string;
                    /** @description An RFC 7396 merge patch. */
                    merge?: {
                        [key: string]: unknown;
                    } | null;
                    /** @description An RFC 6902 patch. */
                    patch?: {
                        [key: string]: unknown;
                    }[] | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                    set?: components["schemas"]["Assignments"] | null;
                    /** @description JSON Pointers to remove, if they are there. */
                    unset?: string[] | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    GetDiff: {
        parameters: {
            query?: {
                /** @description Another job to compare with. `from` is then a point in its history, by default the latest. */
                against?: components["schemas"]["Id"];
                /** @description A revision, or `approval`, `queue`, `start` or `finish`. By default, the revision before `to`. */
                from?: string;
                /** @description Likewise. By default, the latest revision. */
                to?: string;
            };
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobDiff"];
                };
            };
        };
    };
    FinishJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description The job failed. Without a `failure`, the reason is its message. */
                    failed?: boolean;
                    failure?: components["schemas"]["Failure"] | null;
                    /** @description Stored files that the job produced, by name. */
                    files?: {
                        [key: string]: components["schemas"]["FileRef"];
                    };
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Stored logs of the work, by name. */
                    logs?: {
                        [key: string]: components["schemas"]["FileRef"];
                    };
                    output?: unknown;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    Heartbeat: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description Fields to set in the contract's `audit`. A run adds up `tokens` and `cost`. */
                    audit?: {
                        [key: string]: unknown;
                    };
                    /** @description Ignored, since a repeat does no harm. */
                    key?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Lease"];
                };
            };
        };
    };
    QueueJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    GetReceipt: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["UnsignedReceipt"];
                };
            };
        };
    };
    RejectJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                    /**
                     * Format: uint64
                     * @description The revision that the approver read.
                     */
                    revision: number;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    GetReview: {
        parameters: {
            query?: {
                /** @description A revision that the caller was shown before. What has changed since is given as `unseen`. */
                shown?: number;
                /** @description Compares with this revision, in place of the last decision. */
                since?: number;
            };
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Review"];
                };
            };
        };
    };
    RevokeApproval: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * Format: uint64
                     * @description The `position` of the approval's snapshot. With it, a later approval is not revoked unread.
                     */
                    approval?: number | null;
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    StartJob: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key, which makes the request safe to repeat. */
                    key?: string | null;
                    /** @description Why, for whoever audits this later. */
                    reason: string;
                    /**
                     * Format: uint64
                     * @description The revision that the caller read.
                     */
                    revision: number;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobWritten"];
                };
            };
        };
    };
    GetStatus: {
        parameters: {
            query?: {
                /** @description As it stood at the end of this date or time, such as `2027-01-31T14:05:00+01:00`. UTC by default. */
                as_of?: string;
                /** @description After every event up to this position in the log. */
                position?: number;
                /** @description As it last stood at this revision. */
                revision?: number;
                /** @description At the latest snapshot of this kind. */
                snapshot?: components["schemas"]["SnapshotKind"];
            };
            header?: never;
            path: {
                job_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["JobStatus"];
                };
            };
        };
    };
    GetLogs: {
        parameters: {
            query?: {
                /** @description The `next` of the previous page. */
                after?: string;
                /** @description About the most text to return: 1 MiB by default, and at most 4 MiB. */
                max_bytes?: number;
                /** @description Only the logs of these names, such as `stdout,stderr`. */
                only?: string;
                /** @description Waits up to this many seconds, and at most 50, until there is text or nothing more can come. */
                wait?: number;
            };
            header?: never;
            path: {
                /** @description A job, or a run with all of its jobs. */
                id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LogPage"];
                };
            };
        };
    };
    AcceptMcpTools: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                server: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    key?: string | null;
                    reason: string;
                    /** @description By each tool's name, the digest of the definition that was read. Its first 12 digits will do. */
                    tools: {
                        [key: string]: string;
                    };
                    /** @description For a server that is not the host's: the JSON text of each tool that it lists now. */
                    tools_json?: string[] | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Recorded"];
                };
            };
        };
    };
    CheckMcpTools: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                /** @description The caller's name for the server. Only an admin may use the name of one of the host's. */
                server: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description The tools whose calls are to need no approval: names, or patterns with `*`. */
                    allow?: string[];
                    /** @description Accepts each allowed tool that has no accepted definition yet. Otherwise nothing is recorded. */
                    first_use?: boolean;
                    /** @description Ignored, since a repeat does no harm. */
                    key?: string | null;
                    /** @description The JSON text of each tool that the server lists. */
                    tools_json: string[];
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["McpTools"];
                };
            };
        };
    };
    ListMcpTools: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                server: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["McpTools"];
                };
            };
        };
    };
    GetPolicy: {
        parameters: {
            query?: {
                job_id?: components["schemas"]["Id"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Policy"];
                };
            };
        };
    };
    SetPolicy: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    key?: string | null;
                    policy: components["schemas"]["Policy"];
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Recorded"];
                };
            };
        };
    };
    PruneLedger: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * @description Says what would go, and changes nothing.
                     * @default false
                     */
                    dry_run?: boolean;
                    /**
                     * @description Accepted as on every write, though a pruning is safe to repeat without one.
                     * @default null
                     */
                    key?: string | null;
                    /** @description The time since the last event of a run or a job, such as `90d`. */
                    older_than: components["schemas"]["Span"];
                    reason: string;
                    /**
                     * @description Only this workflow's runs.
                     * @default null
                     */
                    workflow?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Pruning"];
                };
            };
        };
    };
    ListQuestions: {
        parameters: {
            query?: {
                /** @description Only those created before this position. */
                before?: number;
                /** @description The most to return: 100 by default, and at most 10,000. */
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["QuestionPage"];
                };
            };
        };
    };
    ReplayCall: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description Lets the calls come in any order. Otherwise only those that overlapped may. */
                    any_order?: boolean;
                    /** @description That of the last reply, or none for the first call. */
                    cursor?: string | null;
                    inputs?: {
                        [key: string]: unknown;
                    } | null;
                    /** @description In place of `inputs`: their JSON text. */
                    inputs_json?: string | null;
                    /** @description Ignored, since a repeat does no harm. */
                    key?: string | null;
                    /** @description The session that was recorded. */
                    session: components["schemas"]["Id"];
                    tool: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ReplayedCall"];
                };
            };
        };
    };
    ListRuns: {
        parameters: {
            query?: {
                /** @description Only those that this actor started. */
                actor?: string;
                /** @description Only those started after this position. */
                after?: number;
                /** @description Only those started before this position. */
                before?: number;
                /** @description Only those with a job of this capability. A name stands for all of its versions, and a pin or the start of one for that version. */
                capability?: string;
                /** @description Only those whose id has this text in it. */
                id?: string;
                /** @description The most to return: 100 by default, and at most 10,000. */
                limit?: number;
                /** @description Only those with a job that this model or coding agent did. */
                model?: string;
                newest_first?: boolean;
                /** @description Also those that have been pruned. */
                pruned?: boolean;
                /** @description Created from the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default. */
                since?: string;
                state?: components["schemas"]["RunState"];
                /** @description Created up to the end of this date or time. */
                until?: string;
                /** @description Only this workflow's. */
                workflow?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunPage"];
                };
            };
        };
    };
    StartRun: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /**
                     * @description In place of the workflow's. It needs `admin`.
                     * @default null
                     */
                    budget?: components["schemas"]["Budget"] | null;
                    /**
                     * Format: uint32
                     * @description The most jobs to run at once. It needs `admin`.
                     * @default null
                     */
                    concurrency?: number | null;
                    /** @default null */
                    definition?: components["schemas"]["Definition"] | null;
                    /**
                     * @description Files are given as references to stored artifacts.
                     * @default {}
                     */
                    inputs?: {
                        [key: string]: unknown;
                    };
                    /**
                     * @description An idempotency key. Without a `run_id`, the run's id is derived from it.
                     * @default null
                     */
                    key?: string | null;
                    /**
                     * @description A lineup or a model in the host's settings.
                     * @default null
                     */
                    lineup?: string | null;
                    /**
                     * @description A run that the caller may read. Its results stand in for jobs with the same capability, inputs and model.
                     * @default null
                     */
                    reuse?: components["schemas"]["Id"] | null;
                    /**
                     * @description If this run exists, the same request resumes it, and any other is refused.
                     * @default null
                     */
                    run_id?: components["schemas"]["Id"] | null;
                    /** @description Fixed results that steps get in place of their work, by step. It needs `admin`. */
                    stubs?: {
                        [key: string]: components["schemas"]["Stub"][];
                    };
                    /**
                     * @description The name of a declared workflow.
                     * @default null
                     */
                    workflow?: string | null;
                    /**
                     * @description Gives the run its own checkout of the workspace's git repository. It needs `admin`, unless the
                     *     workflow says `worktree: true` itself.
                     * @default false
                     */
                    worktree?: boolean;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    GetRun: {
        parameters: {
            query?: {
                /** @description Waits up to this many seconds, and at most 50, until the run has stopped or can only wait for others. */
                wait?: number;
            };
            header?: never;
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    CancelRun: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key: a repeat is not taken for a second cancel. */
                    key?: string | null;
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    ForkRun: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description The first step to run again. */
                    from: string;
                    /** @description An idempotency key. Without a `new_id`, the run's id is derived from it. */
                    key?: string | null;
                    /** @description In place of the other run's. */
                    lineup?: string | null;
                    new_id?: components["schemas"]["Id"] | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    ReplayRun: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description Finds the first decision or contract that this edited workflow would change. */
                    definition?: components["schemas"]["Definition"] | null;
                    /** @description Ignored, for clients that send one with every POST. */
                    key?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Replay"];
                };
            };
        };
    };
    AwaitRun: {
        parameters: {
            query: {
                /** @description The most seconds to wait, up to 50. After that it answers where the run stands then. */
                wait: number;
            };
            header?: never;
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    ResumeRun: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /** @description In place of the run's. It needs `admin`. */
                    budget?: components["schemas"]["Budget"] | null;
                    /** @description An idempotency key: a repeat orders no second rework. */
                    key?: string | null;
                    /**
                     * @description The feedback that those steps get.
                     * @default
                     */
                    reason?: string;
                    /**
                     * @description Steps to send the work back to.
                     * @default []
                     */
                    rework?: string[];
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    SignalRun: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description An idempotency key: a repeat sends no second signal. */
                    key?: string | null;
                    /** @description As a step has it in `wait: {signal: NAME}`. */
                    name: string;
                    /** @description It becomes that step's output, and must fit the step's schema. */
                    output?: unknown;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunStatus"];
                };
            };
        };
    };
    GetRunView: {
        parameters: {
            query?: {
                /** @description The most jobs to return: 100 by default, and at most 10,000. */
                limit?: number;
                /** @description As it stood after this many of its moments: its start is the first, and each decision is another. */
                moment?: number;
                /** @description How many jobs to pass over. */
                skip_jobs?: number;
                /** @description How many steps to pass over. */
                skip_steps?: number;
                /** @description Only this step's jobs. */
                step?: string;
            };
            header?: never;
            path: {
                run_id: components["schemas"]["Id"];
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RunView"];
                };
            };
        };
    };
    SearchLedger: {
        parameters: {
            query: {
                /** @description The `next` of the previous page. */
                before?: number;
                /** @description About the most hits to return: 100 by default, and at most 10,000. */
                limit?: number;
                /** @description Plain text from one line. Case counts only if it has a capital letter. */
                text: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["HitPage"];
                };
            };
        };
    };
    ListTokens: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Token"][];
                };
            };
        };
    };
    CreateToken: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description The name under which its events are recorded. */
                    actor: string;
                    expires_at?: components["schemas"]["Time"] | null;
                    /** @description A repeat makes no second token. It is refused, since the secret cannot be told again. */
                    key?: string | null;
                    reason?: string | null;
                    /** @description Layers, `approver`, `reader`, `caller`, `run:WORKFLOW`, `worker:QUEUE` or `admin`. */
                    roles: string[];
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["NewToken"];
                };
            };
        };
    };
    RevokeToken: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path: {
                token_id: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    key?: string | null;
                    reason?: string | null;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Recorded"];
                };
            };
        };
    };
    GetTrace: {
        parameters: {
            query: {
                /** @description Instead, all that was made from it. */
                down?: boolean;
                /** @description The most nodes to return: 1,000 by default, and at most 10,000. */
                limit?: number;
                /** @description The id of a job or a run, a file's SHA-256 or its first 8 digits or more, or a capability's pin. */
                subject: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Trace"];
                };
            };
        };
    };
    GetUsage: {
        parameters: {
            query?: {
                /** @description Only those that this actor created, or whose run they started. */
                actor?: string;
                /** @description Any of workflow, capability, version, model, actor, session, day and month, with commas. By default, workflow. */
                by?: string;
                /** @description Only this capability's. A name stands for all of its versions, and a pin or the start of one for that version. */
                capability?: string;
                /** @description Only those that this model or coding agent did. */
                model?: string;
                /** @description Only the calls of this session. */
                session?: components["schemas"]["Id"];
                /**
                 * @description Created from the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. Without an
                 *     offset, it is in `timezone`.
                 */
                since?: string;
                /** @description The zone in which days begin, such as `Asia/Tokyo`. UTC by default. */
                timezone?: string;
                /** @description Created up to the end of this date or time. */
                until?: string;
                /** @description Only this workflow's. */
                workflow?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Usage"];
                };
            };
        };
    };
    VerifyLedger: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Verified"];
                };
            };
        };
    };
    ListWorkflows: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["WorkflowSummary"][];
                };
            };
        };
    };
    DeclareWorkflow: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same as `key` in the body. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    definition: components["schemas"]["Definition"];
                    key?: string | null;
                    reason: string;
                };
            };
        };
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DeclaredWorkflow"];
                };
            };
        };
    };
    GetWorkflow: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Done. */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": unknown;
                };
            };
        };
    };
}
