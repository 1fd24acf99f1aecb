package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/rest"

	"skiff/internal/joining"
	"skiff/internal/pki"
	"skiff/provision"
)

const timeLayout = "2006-01-02 15:04 MST"

func tokenCommand() *cli.Command {
	return &cli.Command{
		Name: "token", Usage: "Create, list and revoke the tokens that machines join with",
		Subcommands: []*cli.Command{
			{Name: "create", Usage: "Print a skiff join line with a new token", Action: createToken, Flags: append(apiFlags(),
				&cli.DurationFlag{Name: "ttl", Usage: "it lasts for `DURATION`", Value: joining.DefaultLifetime},
				&cli.StringFlag{Name: "node-name", Usage: "it serves only the node with this `NAME`"},
				&cli.StringFlag{Name: "description", Usage: "the `TEXT` that list shows"},
				&cli.BoolFlag{Name: "quiet", Aliases: []string{"q"}, Usage: "print only the token", DisableDefaultText: true})},
			{Name: "list", Aliases: []string{"ls"}, Usage: "List the tokens that hold, without their secrets", Flags: apiFlags(), Action: listTokens},
			{Name: "revoke", Usage: "End tokens; their nodes stay", Args: true, ArgsUsage: "ID...", Flags: apiFlags(), Action: revokeTokens},
			{Name: "generate", Usage: "Print a token for a cluster that does not exist yet", Action: generateToken,
				Description: "skiff install master takes the file and the token, and only then is the token valid.",
				Flags:       []cli.Flag{&cli.StringFlag{Name: "authority-file", Usage: "the `FILE` with the cluster's authority, which is created if it is missing"}}},
		},
	}
}

func lifetime(c *cli.Context, flag string) (time.Duration, error) {
	if c.Duration(flag) <= 0 {
		return 0, fmt.Errorf("--%s must be more than 0, since every token expires", flag)
	}
	return c.Duration(flag), nil
}

func issuerFor(c *cli.Context) (*joining.Issuer, error) {
	config, err := apiConfig(c)
	if err != nil {
		return nil, err
	}
	return joining.NewIssuer(config)
}

func joinLine(ctx context.Context, config *rest.Config, terms joining.Grant) (string, error) {
	issuer, err := joining.NewIssuer(config)
	if err != nil {
		return "", err
	}
	server, err := issuer.Server(ctx)
	if err != nil {
		return "", err
	}
	token, err := issuer.Create(ctx, terms)
	line := fmt.Sprintf("sudo skiff join %s --token %s", server, token.Reveal())
	if terms.Node != "" {
		line += " --node-name " + terms.Node
	}
	return line, err
}

func createToken(c *cli.Context) error {
	ttl, err := lifetime(c, "ttl")
	terms := joining.Grant{Expires: time.Now().Add(ttl), Description: c.String("description")}
	if err == nil && c.IsSet("node-name") {
		terms.Node, err = provision.ParseNodeName(c.String("node-name"))
	}
	if err != nil {
		return err
	}
	var text string
	if c.Bool("quiet") {
		text, err = bareToken(c, terms)
	} else if config, configErr := apiConfig(c); configErr != nil {
		return configErr
	} else {
		text, err = joinLine(c.Context, config, terms)
	}
	if err == nil {
		_, err = fmt.Fprintln(c.App.Writer, text)
	}
	return err
}

func bareToken(c *cli.Context, terms joining.Grant) (string, error) {
	issuer, err := issuerFor(c)
	if err != nil {
		return "", err
	}
	token, err := issuer.Create(c.Context, terms)
	return token.Reveal(), err
}

func listTokens(c *cli.Context) error {
	issuer, err := issuerFor(c)
	if err != nil {
		return err
	}
	grants, err := issuer.List(c.Context)
	if err != nil {
		return err
	}
	table := newTable(c)
	fmt.Fprintln(table, "ID\tEXPIRES\tLEFT\tNODE\tDESCRIPTION")
	for _, grant := range grants {
		if left := time.Until(grant.Expires); left > 0 {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%q\n", grant.ID, grant.Expires.Local().Format(timeLayout), duration.HumanDuration(left), cmp.Or(grant.Node, "any"), grant.Description)
		}
	}
	return table.Flush()
}

func revokeTokens(c *cli.Context) error {
	if !c.Args().Present() {
		return errors.New("name the tokens by their IDs, which skiff token list shows")
	}
	issuer, err := issuerFor(c)
	if err != nil {
		return err
	}
	for _, text := range c.Args().Slice() {
		id, failure := joining.ParseID(text)
		if failure == nil {
			failure = issuer.Revoke(c.Context, id)
		}
		if err = errors.Join(err, failure); failure == nil {
			fmt.Fprintf(c.App.Writer, "Token %s is revoked.\n", id)
		}
	}
	return err
}

func generateToken(c *cli.Context) error {
	if c.String("authority-file") == "" {
		return errors.New("give --authority-file, which holds the authority that the token pins")
	}
	authority, err := pki.OpenAuthorityFile(c.String("authority-file"))
	if err == nil {
		_, err = fmt.Fprintln(c.App.Writer, joining.NewToken(authority.Certificate()).Reveal())
	}
	return err
}
