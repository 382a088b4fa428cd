# Makes an x86 and an arm64 server at Hetzner from the stock Debian image, and sets up both with one plan.
# With HCLOUD_TOKEN set: terraform init && terraform apply

terraform {
  required_providers {
    hcloud = {
      source  = "hetznercloud/hcloud"
      version = "~> 1.52"
    }
  }
}

variable "location" {
  description = "A location that has arm64 servers: fsn1, hel1 or nbg1."
  type        = string
  default     = "hel1"
}

locals {
  server_types = { web-x86 = "cx23", web-arm64 = "cax11" }
}

module "dialhome" {
  source   = "../../../integrations/terraform"
  nodes    = { for name in keys(local.server_types) : name => { role = "web" } }
  machines = [for server in hcloud_server.node : server.id]
  plan     = "${path.module}/../../web.yaml"
}

resource "hcloud_server" "node" {
  for_each    = local.server_types
  name        = each.key
  server_type = each.value
  location    = var.location
  image       = "debian-13"
  user_data   = module.dialhome.user_data[each.key]
}
