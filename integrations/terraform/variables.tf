variable "nodes" {
  description = "Each machine's name, and its labels."
  type        = map(map(string))
}

variable "machines" {
  description = "The machines' IDs, so that the plan is applied after they exist, and their nodes are retired before they go."
  type        = any
}

variable "plan" {
  description = "The path of the plan."
  type        = string
}

variable "vars" {
  description = "Values for the plan's vars. They show in the state; use `dialhome secret` for secrets."
  type        = any
  default     = {}
}

variable "triggers" {
  description = "Anything else whose change should apply the plan again, such as hashes of the files that it sends."
  type        = any
  default     = null
}

variable "standing" {
  description = "Whether the plan stays open for machines that come later."
  type        = bool
  default     = false
}

variable "timeout" {
  description = "How long to wait for each machine to dial home."
  type        = string
  default     = "15m"
}

variable "bootstrap" {
  description = "The words after `dialhome bootstrap`, such as [\"cloud-init\", \"--merge\", \"mine.yaml\"] or [\"ignition\"]."
  type        = list(string)
  default     = ["cloud-init"]

  validation {
    condition     = try(var.bootstrap[0], "iso") != "iso"
    error_message = "The first word must name a document that is text, such as cloud-init; the state cannot hold a disc image."
  }
}
