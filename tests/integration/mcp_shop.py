"""An MCP server over stdio, whose tools return each kind of result."""

from mcp.server.fastmcp import FastMCP, Image

shop = FastMCP("shop", log_level="CRITICAL")


@shop.tool(name="orders.open")
def open_orders(customer: str) -> list[int]:
    """The numbers of a customer's open orders."""
    return [5107, 5230] if customer == "Asha" else []


@shop.tool()
def cancel(order: int) -> str:
    """Cancel an order."""
    raise ValueError(f"Order {order} has left the shop.")


@shop.tool()
def photo() -> Image:
    """A photo of the cake."""
    return Image(data=b"a cake", format="png")


if __name__ == "__main__":
    shop.run("stdio")
